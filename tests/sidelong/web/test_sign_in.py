import pytest

from tests.support.site import build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio

TOKEN = "open-sesame"


async def sign_in(site, **fields):
    """Returns the Set-Cookie header."""
    return (await site.request("/sign-in", "POST", data={"token": TOKEN} | fields)).headers["Set-Cookie"]


async def get_status(site, cookie=None, **headers):
    headers |= {"Cookie": cookie.partition(";")[0]} if cookie else {}
    return (await site.request("/api/sessions", headers=headers)).status


async def test_api_requires_token_or_unexpired_cookie(tmp_path):
    async with open_site(tmp_path, ui_token=TOKEN) as site:
        assert [await get_status(site, Authorization=f"Bearer {token}") for token in ("open", TOKEN)] == [401, 200]
        assert (await site.request("/labels", "POST", data={"session_id": "c-1"})).status == 401
        assert (await site.request("/sign-in", "POST", data={"token": "open"})).status == 401
        assert await get_status(site) == 401

        cookie = await sign_in(site, token=f" {TOKEN} ")
        assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and TOKEN not in cookie
        assert await get_status(site) == 200
        site.client.cookie_jar.clear()
        name, _, value = cookie.partition(";")[0].partition("=")
        for altered in ("", "a.9999999999.00", "x.y", TOKEN, f"0{value}"):
            assert await get_status(site, f"{name}={altered}") == 401
        assert await get_status(site, cookie) == 200
        site.rig.clock.now += 7 * 86400 + 1
        assert await get_status(site, cookie) == 401


async def test_sign_out_revokes_only_that_cookie_on_replicas_and_after_restart(tmp_path, each_database):
    async with open_site(tmp_path, ui_token=TOKEN) as first, open_site(tmp_path, ui_token=TOKEN) as replica:
        other_cookie, cookie = await sign_in(first), await sign_in(first)
        assert await get_status(replica, cookie) == 200
        await first.request("/sign-out", "POST")
        assert [await get_status(site, cookie) for site in (first, replica)] == [401, 401]
    async with open_site(tmp_path, ui_token=TOKEN) as restarted:
        assert [await get_status(restarted, cookie), await get_status(restarted, other_cookie)] == [401, 200]


@pytest.mark.parametrize("second_token", [TOKEN, "another"])
async def test_instances_on_one_host_keep_separate_cookies(tmp_path, second_token):
    (tmp_path / "second").mkdir()
    async with (
        open_site(tmp_path, ui_token=TOKEN) as first,
        open_site(tmp_path / "second", ui_token=second_token) as second,
    ):
        second.client = first.client
        await sign_in(first)
        await sign_in(second, token=second_token)
        assert [await get_status(first), await get_status(second)] == [200, 200]
        await second.request("/sign-out", "POST")
        assert [await get_status(first), await get_status(second)] == [200, 401]


@pytest.mark.parametrize("path", ["/sign-in", "/sign-out", "/dataset?session_id=c-1", "/labels"])
async def test_opening_the_url_of_a_form_leads_to_the_home_page(tmp_path, path):
    async with open_site(tmp_path, ui_token=TOKEN) as site:
        await site.ingest_traces(build_failed_booking_trace())
        fields = [attributes for _, attributes in (await site.get_page(path, 401)).elements]
        [return_path] = [field["value"] for field in fields if field.get("name") == "back"]
        response = await site.client.post(f"{site.url}/sign-in", data={"token": TOKEN, "back": return_path})
        assert (response.status, response.url.path_qs) == (200, "/")
