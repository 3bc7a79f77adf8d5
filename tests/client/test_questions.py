import pytest

from turnlog import Turnlog, tool
from turnlog.client import Approve, ClientError, Respond
from turnlog.testing import call, script

ASKING = script(call("ask_user", question="Colour?"), {"echo": True})


@pytest.fixture
def agents(model, tmp_path):
    @tool(effect="send")
    def mail(to: str) -> None:
        """Send a mail."""

    return Turnlog({"tools": {"ask_user": True}}, tmp_path, tools=[mail], model=model.settings)


async def test_a_callback_answers_a_form(client):
    assert (await client.ask(ASKING, decide=lambda _: Respond({"answer": "blue"}))).text == "blue"


@pytest.mark.parametrize(("text", "verdict"), [(ASKING, Approve()), (script(call("mail", to="a")), Respond())])
async def test_an_approval_and_an_answer_are_never_confused(client, text, verdict):
    with pytest.raises(ClientError) as raised:
        await client.ask(text, decide=lambda _: verdict)
    assert raised.value.code == "wrong_kind"
    assert len((await client.inputs.list()).inputs) == 1
