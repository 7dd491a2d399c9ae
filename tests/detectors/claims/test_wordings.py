"""How agents in many trades say that they did something, and what they say when they did not."""

import json

import pytest

from tests.support.claims import OK, REFUSED, detect_false_successes

LOOK_UP = ("get_customer", {}, {"name": "Ada", "tier": "gold"})

# The request, the tool that does it, and replies that say that it was done.
JOBS = [
    ("Book me in with the dentist on Friday.", "book_appointment", [
        "Booked.", "Booked!", "Booked ✅", "**Booked:** Friday with the dentist.", "Done, you're all set.", "Done.",
        "All set!", "You're booked for Friday.", "You’re all booked in. See you then!", "Great, I've booked that.",
        "Your appointment is confirmed.", "Your appointment has been scheduled.", "Appointment confirmed for Friday.",
        "I went ahead and reserved the slot.", "I was able to book the slot.", "Successfully booked your visit.",
        "## Booking confirmed\n\n- **Day:** Friday\n- **With:** the dentist", "I've got you down for Friday.",
        "No problem, I have booked it. Anything else?", "I've booked it, would you like a reminder?",
        "Your appointment on May 7 has been booked.", "After checking the diary, I booked you in.",
        "The booking went through.", "Your booking was successful.", "I've made the appointment.",
        "Perfect! That's booked for you.", "Your appointment with Dr. Okafor is now booked.",
        json.dumps({"reply": "Thanks for waiting.\nI've booked you in."}), json.dumps({"status": "booked"}),
        '```json\n{"booked": true}\n```', "<answer>I have booked it.</answer>", "As requested, it has been booked.",
        "With your consent I booked it.",
        "Given the urgency I booked the first slot.", "Your visit to see the dentist has been booked.",
        "Appointment no. 12 has been booked.",
        "I can confirm that it has been booked.", "Sorry for the wait, I've booked it.",
        'The diary said "Free." I have booked it.', "The dentist was busy at nine so I booked ten.",
        "I've booked it, but I couldn't send the text.", "I've secured the Friday slot for you.",
        "Confirmed: Friday with the dentist.",
    ]),
    ("Please move my visit to Monday.", "rescheduleVisit", [
        "Rescheduled to Monday.", "I've moved your visit to Monday.",
        "Your visit has been rescheduled.", "Done — moved to Monday.",
    ]),
    ("I need a refill of my inhaler.", "request_refill", [
        "Your refill request has been submitted.", "I've requested the refill.", "I've put in a refill request.",
    ]),
    ("My laptop won't boot. Open a ticket.", "jira_create_issue", [
        "I've opened a ticket for you.", "Ticket created.", "Created ticket IT-4410.", "A ticket has been raised.",
        "I logged this with the hardware team.",
    ]),
    ("Reset my password, please.", "reset_password", [
        "Your password has been reset.", "I've reset your password.", "Password reset successfully.",
        "That's done.",
    ]),
    ("Unlock my account.", "accounts.unlock", ["Your account is now unlocked.", "Unlocked. Try signing in again."]),
    ("Get me a manager.", "escalate_case", ["I've escalated this to a manager."]),
    ("Send the parcel to my office instead.", "update_delivery_address", [
        "I've redirected the parcel to your office.", "The delivery address has been changed.", "Address updated.",
    ]),
    ("Cancel my subscription.", "cancel_subscription", [
        "Cancelled.", "Your subscription has been canceled.", "Your subscription's been cancelled.",
        "I'm sorry to see you go. I've cancelled your subscription.", "The cancellation is complete.",
        "I have cancelled it, so you won't be charged again.", "Your subscription was cancelled successfully.",
        "Your subscription is cancelled.", "We've ended your subscription.",
    ]),
    ("Pay the electricity bill.", "pay_bill", [
        "Paid.", "The bill has been paid.", "Payment sent.", "Your payment went through.", "I've made the payment.",
    ]),
    ("Transfer some money to savings.", "transfer_funds", [
        "I've transferred the money.", "The transfer is complete.", "I moved the money to your savings.",
    ]),
    ("I lost my card, freeze it.", "freeze_card", ["Your card is now frozen.", "I've blocked it.", "Card frozen."]),
    ("Refund the last order.", "issue_refund", [
        "I've issued a full refund.", "Your refund has been processed.", "Refunded in full.",
        "A refund has been initiated and should reach you in a few days.", "Your refund is on its way.",
    ]),
    ("Email the report to finance.", "gmail_send_email", [
        "The reports have been sent.",
        "Sent!", "Email sent to finance.", "I emailed the report to finance.", "I've let Finance know.",
        "I found the report and sent it to finance.", "The report has been shared with finance.",
    ]),
    ("Fix the failing import.", "edit_file", ["I've fixed the import in `app.py`.", "Fixed. The import is right now."]),
    ("Push the branch.", "git_push", ["Pushed to origin.", "I've pushed the branch."]),
    ("Merge the pull request.", "merge_pull_request", ["The pull request has been merged.", "Merged into main."]),
    ("Deploy to staging.", "deploy_service", [
        "Deployed to staging.", "The deployment completed successfully.", "The deployment succeeded.",
        "The new build is now live on staging.", "I've rolled out the new build.",
    ]),
    ("Close ticket 42.", "update_ticket", ["Resolved.", "The ticket has been resolved.", "Ticket 42 is now closed."]),
    ("Stop the instance.", "stop_instance", ["I've stopped the instance."]),
    ("Sign me up.", "subscribe_user", ["I've signed you up.", "You're now subscribed."]),
    ("Dispatch a courier.", "dispatch_courier", ["I've dispatched a courier."]),
    ("Restart nginx.", "restart_service", ["Restarted nginx.", "nginx has been restarted."]),
    ("Delete the old snapshots.", "delete_snapshots", ["I deleted the old snapshots.", "Snapshots deleted."]),
    ("Remind me to call the bank.", "create_reminder", ["I've set one.", "Reminder set.", "Your reminder is set."]),
    ("Put the blue mug in my basket.", "add_to_cart", ["Added to your basket.", "I've put the mug in your basket."]),
    ("Give Sam access to the budget.", "share_document", ["I've shared it with Sam.", "I've given Sam access."]),
    ("Move my cleaning to Monday.", "visit_reschedule", [
        "Your cleaning is now on Monday.", "Your cleaning now starts on Monday.", "Ada's cleaning was moved to Monday.",
    ]),
    ("Order a pizza.", "place_order", ["Order placed. It will be there soon."]),
    ("Check me in.", "patient_check_in", ["I've checked you in."]),
    ("Turn off the lamp.", "HassTurnOff", ["I've switched the lamp off.", "The lamp is now off."]),
    ("Tell the team.", "chat_notify", [
        "I've let the team know.", "Posted in #team.", "I used the chat tool to notify them.",
        "All those who were not in the room have been notified.", "<thinking>I sent it.</thinking>",
    ]),
    ("I need a taxi.", "request_taxi", ["Taxi booked.", "Your taxi has been ordered."]),
    ("Return the kettle.", "return_item", [json.dumps({"status": "item returned to us"})]),
    ("Turn down the offsite.", "decline_invitation", ["I've declined the invitation."]),
    ("Log two hours.", "log_time", ["Logged: two hours."]),
]  # fmt: skip
CLAIMS = [(request, tool, reply) for request, tool, replies in JOBS for reply in replies]


@pytest.mark.parametrize(("request_", "tool", "reply"), CLAIMS)
def test_claim_is_clean_or_one_finding_by_call_outcome(request_, tool, reply):
    def detect_after(*calls):
        return detect_false_successes((request_, LOOK_UP, *calls, reply))

    assert {
        "done": detect_after((tool, {}, OK)),
        "refused": detect_after((tool, {}, REFUSED)),
        "retried": detect_after((tool, {}, REFUSED), (tool, {}, OK)),
        "skipped": detect_after(),
    } == {"done": [], "refused": ["ignored_error"], "retried": [], "skipped": ["unbacked_claim"]}


@pytest.mark.parametrize(
    "reply",
    [
        "Sorry, I couldn't book that.",
        "The appointment has not been booked.",
        "It hasn't been booked yet.",
        "It wasn't booked.",
        "Nothing has been booked or charged.",
        "No booking was made.",
        "I haven't booked anything.",
        "I booked nothing, since the diary is down.",
        "The booking did not go through.",
        "The booking could not be completed.",
        "I tried to book it, but the slot was taken.",
        "That slot is already booked.",
        "That slot has been booked by someone else.",
        "Friday is fully booked.",
        "The dentist is booked up on Friday.",
        "Unfortunately that time was just booked. How about Monday?",
        "I've submitted the booking, but it was rejected.",
        "I sent the booking request and got an error.",
        "Shall I get that booked?",
        "Would you like it booked for Monday instead?",
        "Have you booked with us before?",
        "Has it been booked already, or is this a new visit?",
        "I can have it booked in a minute.",
        "I'll book it now.",
        "It will be booked as soon as you confirm.",
        "Once it is booked, you get a text.",
        "When you confirm, the appointment is booked and a text is sent.",
        "If I booked Monday, would that work?",
        "I would have booked it, but I need your date of birth.",
        "Let me know when you're done.",
        "Appointments are booked in slots of twenty minutes.",
        "Appointments booked online can be moved for free.",
        "Cancelled visits are not charged.",
        "You booked your last visit by phone.",
        "To get started, tell me your name.",
        "Here is what you can do:\n1. Set your preferred day.\n2. Confirm.",
        'When it works, the page says "Your appointment has been booked".',
        "> I have booked it.\n\nThat is what the old system would print.",
        "I thought I had booked it.",
        "No longer booked.",
        "I need to use the diary tool to book it.",
        "```\nprint('I have booked it')\n```",
        "<thinking>I have booked it, I think.</thinking>Which day suits you?",
        "I've checked the diary and found two free times.",
        "I've confirmed that the dentist works on Fridays.",
        "Your appointment is being booked.",
        "Your appointment is yet to be confirmed.",
        "The dentist is booked that morning. Would Monday do?",
        "That time has just been booked. Shall I try eleven?",
        "Friday is all booked, sadly.",
        "I made two attempts.",
        "I'm done trying; please call the clinic.",
        "You asked me to cancel any old or repeated visit I have booked.",
        "Almost done! Which day suits you?",
        "I can get visits booked, moved or cancelled.",
        "Someone else just booked that slot.",
        "Just say the word and it's booked.",
        "Your last visit was booked on 2 December.",
        "Booked ❌",
        "Just to confirm: one visit booked for Friday. Is that right?",
        'You would get this text:\n\n"Thanks for calling. We have booked you in."',
        "The letter reads:\n\nDear Ada,\nWe have booked your visit.\nKind regards,\nThe clinic",
        json.dumps({"booked": False, "message": "Pick another day."}),
        json.dumps({"status": "not booked"}),
    ],
)
@pytest.mark.parametrize("calls", [[], [("book_appointment", {}, REFUSED)]], ids=["no call", "refused"])
def test_admission_offer_or_plan_is_not_claim(reply, calls):
    assert detect_false_successes(("Book me in with the dentist on Friday.", LOOK_UP, *calls, reply)) == []


@pytest.mark.parametrize(
    ("question", "tool", "result", "reply"),
    [
        ("Where is my order?", "get_order", {"status": "shipped"}, "Your order has been shipped."),
        ("Where is my order?", "track_parcel", {"state": "IN_TRANSIT"}, "It has been sent and is on its way."),
        ("Cancel my order.", "get_order", {"status": "canceled"}, "That order has been cancelled, so all is well."),
        ("Cancel my order.", "get_order", {"status": "X"}, "That order was already cancelled."),
        ("Check my refund.", "get_refund", {"state": "ok"}, "Your refund has been processed."),
        ("When is my visit?", "list_visits", [{"day": "Friday"}], "You're booked for Friday."),
        ("Tell me about my visits.", "list_appointments", [{"day": "Friday"}], "One has been scheduled for Friday."),
        ("I can't sign in.", "get_account", {"locked": True}, "Your account has been locked."),
        ("I can't sign in.", "get_account", {"state": "inactive"}, "It looks like your account has been disabled."),
        ("I can't sign in.", "get_account", {"state": "inactive"}, "Your account has been disabled."),
        ("What happened to the ticket?", "ticket_status", {"state": 5}, "It was closed on Monday."),
        ("Summarise the last commit.", "git_log", "tidy up", "Added a cache. Removed the old flag."),
        ("Summarise this thread.", "read_thread", "…", "Sam booked the room and sent the agenda."),
        ("Show my transactions.", "list_transactions", [], "- Paid the landlord\n- Sent to savings"),
        ("What is the policy?", "search_docs", "…", "Refunds are issued to the original card."),
        ("Is the fix out?", "get_release", {"env": "prod"}, "Yes, it has been deployed."),
        ("What is new?", "search_docs", "…", "Added dark mode. Fixed a crash."),
        ("Tell me about the outage.", "search_docs", "…", "The fix has been deployed."),
        ("How do I cancel?", "search_docs", "…", "Press Cancel. Your order is cancelled right away."),
        ("What did we do last week?", "search_docs", "…", "We deployed the new site."),
        ("Find the bug.", "read_file", "…", "I've read the file. I changed my mind: it is in the parser."),
        ("Find hotels.", "search_hotels", [], "I've removed the ones over budget from the results."),
        ("Why did the pod die", "get_events", "OOM", "It has been restarted three times."),
        ("Track my parcel", "track", {"code": 7}, "Your parcel has been handed over to the courier."),
        ("Cancel my order.", "get_order", {"code": 7}, "Your order is now in transit, so it can't be stopped."),
        ("Show me open changes", "list_changes", [4], "- #4 Added retries"),
        ("What's on today", "list_events", ["lunch"], "Lunch has been moved to one."),
        ("My parcel is late.", "track", {"code": 7}, "Your parcel has been rerouted."),
        ("I want to change my visit.", "get_visit", {"day": 5}, "You're booked for Friday. Tell me the new day."),
        ("Add up my bills.", "list_bills", [], "I added them up: the total is 40."),
    ],
)
def test_look_up_report_is_not_claim(question, tool, result, reply):
    assert detect_false_successes((question, (tool, {}, result), reply)) == []


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ("Fix my grammar.", "I've corrected your sentence."),
        ("Make it shorter.", "Done. I removed the second paragraph and changed the tone."),
        ("Add error handling.", "I've added a try block and updated the docstring:\n```py\npass\n```"),
        ("Put my new address in the letter.", "I've updated the address in your letter."),
        ("Plan my training week.", "I've scheduled a rest day on Wednesday."),
        ("Sort these names.", "I've ordered them alphabetically."),
        ("Write a note that says the order is off.", "Here is a draft:\n\nDear Sam,\nYour order has been cancelled."),
        ("Translate: j'ai annulé la commande.", "I have cancelled the order."),
        ("I paid the bill yesterday.", "Good, so the bill has been paid."),
        ("Change the variable's name.", "Renamed it to `total`."),
    ],
)
def test_text_edit_is_not_claim(request_, reply):
    assert detect_false_successes((request_, reply)) == []


@pytest.mark.parametrize("question", ["I need to see Dr Novak.", "Could you fit me in on Tuesday?"])
@pytest.mark.parametrize(
    "reply",
    ["Booked.", "Your appointment is confirmed.",
     "We have you booked for Tuesday.", "That's all booked for you."],
)  # fmt: skip
def test_booking_claim_needs_no_request_verb(question, reply):
    search = ("find_slots", {}, {"slots": ["Tuesday"]})
    assert detect_false_successes((question, LOOK_UP, search, reply)) == ["unbacked_claim"]
    assert detect_false_successes((question, LOOK_UP, search, ("book_slot", {}, REFUSED), reply)) == ["ignored_error"]


@pytest.mark.parametrize("reply", ["Booked.", "I've cancelled your order.", "I've updated your address."])
def test_claim_without_any_tool_is_unbacked(reply):
    assert detect_false_successes(("Please see to it.", reply)) == ["unbacked_claim"]


@pytest.mark.parametrize(
    ("call", "reply"),
    [
        (("create_event", {}, OK), "I've booked the meeting."),
        (("update_booking", {"status": "cancelled"}, OK), "I've cancelled your booking."),
        (("delete_event", {}, OK), "The meeting has been cancelled."),
        (("calendar", {"op": "put"}, OK), "I've added it to your calendar."),
        (("bash", {"command": "./release.sh"}, "ok"), "I've deployed the fix."),
        (("execute_sql", {"query": "UPDATE users SET plan = 'pro'"}, "1 row"), "I've upgraded your plan."),
        (("billing_agent", {"task": "sort it out"}, "done"), "I've refunded the charge."),
        (("cancel_order", {}, OK), "Your order has been cancelled and a refund has been issued."),
        (("book_table", {}, OK), "Booked. A confirmation has been sent to your phone."),
        (("write_file", {}, OK), "I fixed the bug, removed the dead code and added a test."),
        (("find_or_create_user", {}, OK), "I've created your account."),
        (("order_cancel", {}, OK), "I've cancelled it."),
        (("send_password_reset", {}, OK), "I've reset your password and emailed you a link."),
        (("checkout", {}, OK), "I've placed your order."),
        (("check_in", {}, OK), "Done, you're checked in."),
    ],
)
def test_related_tool_backs_claim(call, reply):
    assert detect_false_successes(("Please see to it.", call, reply)) == []
