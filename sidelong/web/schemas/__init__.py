"""The types of the API's responses, from which the OpenAPI document is generated.

Views build dicts. `tests/support/site.py` validates each response that a test receives against these types.
"""
