"""The sandbox's tools. Anything that a command does, such as failing or exceeding a limit, is an ordinary result.

Commands are `repeatable` writes with untrusted results, and each gets a new sandbox. A result has `exit_code` and
`stdout`, and may have `stderr`, `notes`, `given_to_user` and `new_inputs`. `read_file` gives 16,000 characters, an
image, or a PDF of up to 3.75 MB. `list_files` gives 200 entries.

A call gives the user up to ten files, and `limits.attachment_bytes` in all. Commands that run at once may pick up each
other's outputs. In `/inputs/attachments`, an earlier file of the same name is `NAME.~1~`. `/tmp` and `/dev/shm` are in
memory, for one call.
"""

import asyncio
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from turnlog.core.files.pipeline import prepare_or_keep
from turnlog.core.tools.context import ToolContext, internals_of
from turnlog.core.tools.decorator import tool
from turnlog.core.tools.errors import InvalidInput
from turnlog.core.tools.registry import builtin
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.sandbox.call_runner import GRACE_S, FindSkill, SandboxCallResult, SandboxCallRunner
from turnlog.features.sandbox.inside.files import MAX_FILES
from turnlog.features.sandbox.inside.layout import INPUTS, OUTPUTS, WORKSPACE
from turnlog.features.sandbox.service import Sandbox
from turnlog.features.sandbox.settings import SandboxSettings
from turnlog.util.file_inspection import File, kind_of
from turnlog.util.json_text import JsonObject, one_line
from turnlog.util.units import MIB

#: A call gets this much more time than its command, to wait for a slot and to copy the input files.
ALLOWANCE_S = 60 + GRACE_S
PAGE_CHARS = 16_000
# As base64 that is 5 MB, the most that some providers take.
MAX_SHOWN_BYTES = 3_750_000
MAX_INPUTS_NAMED = 20
MAX_NAME_CHARS = 150

SURROUNDINGS = f"""\
There is no network, so nothing can be installed or fetched. Each call is a new process, and ends all that it started.
- {WORKSPACE} is the current folder. Its files last for the whole conversation, and every step of a plan shares them.
- {OUTPUTS}/ is for the user: each file that you write there is given to them, and an image is shown.
- {INPUTS} is read-only. attachments/NAME is the whole of each attached file, and text/NAME.txt its text in UTF-8 \
if it had to be converted. skills/NAME/ has a loaded skill's files. \
results/ID is the whole of a tool's result that was cut or cut short, by the artifact_id or call_id in its note: \
compute on that file, and do not retype the data."""

FilePath = Annotated[str, Field(min_length=1, max_length=1024, pattern=r"^[^\x00]*$")]


def sandbox_tools(sandbox: Sandbox, find_skill: FindSkill) -> list[ToolSpec]:
    calls, settings = SandboxCallRunner(sandbox, find_skill), sandbox.settings

    async def run(ctx: ToolContext, language: str, source: str) -> JsonObject:
        done = await calls.run(ctx, action="run", language=language, source=source)
        ran = done.response.result
        fields = {"stderr": ran["stderr"], "notes": _notes(done, settings), **_report_files(done, ctx)}
        given = {key: one for key, one in fields.items() if one}
        return {"exit_code": ran["exit_code"], "stdout": ran["stdout"], **given}

    @tool(name="sandbox.run_bash", repeatable=True, description=f"Run a bash script in a sandbox. {SURROUNDINGS}")
    async def run_bash(command: str, ctx: ToolContext) -> JsonObject:
        return await run(ctx, "bash", command)

    @tool(name="sandbox.run_python", repeatable=True)
    async def run_python(code: str, ctx: ToolContext) -> JsonObject:
        """Run a Python script in the sandbox of sandbox_run_bash. Print what you want to see. Only files are kept."""
        return await run(ctx, "python", code)

    @tool(name="sandbox.write_file", repeatable=True)
    async def write_file(path: FilePath, content: str, ctx: ToolContext) -> JsonObject:
        """Make or replace a text file in the sandbox's workspace. One in outputs/ is given to the user."""
        done = await calls.run(ctx, action="write", path=path, content=content)
        return {**done.response.result, **_report_files(done, ctx)}

    @tool(name="sandbox.read_file", effect="read")
    async def read_file(path: FilePath, ctx: ToolContext, offset: Annotated[int, Field(ge=0)] = 0) -> str:
        """Read a text file in the sandbox, a page at a time, or look at an image or a PDF."""
        (file,) = _files_of(await calls.run(ctx, action="read", path=path))
        if not file.content:
            return ""
        if kind_of(file.media_type) == "text":
            prepared, problem = await prepare_or_keep(file)
            if problem:
                raise InvalidInput(problem)
            return _page(await asyncio.to_thread(lambda: prepared.text or ""), offset)
        if (kind := kind_of(file.media_type)) == "other" or (kind == "pdf" and len(file.content) > MAX_SHOWN_BYTES):
            raise InvalidInput(f"It is not text, an image or a PDF of up to {MAX_SHOWN_BYTES} bytes. Use a command.")
        internals_of(ctx).files.add(file)
        return f"[{file.media_type}, {len(file.content)} bytes. It follows, if you can take such files.]"

    @tool(name="sandbox.list_files", effect="read")
    async def list_files(ctx: ToolContext, path: FilePath = WORKSPACE) -> str:
        """List a folder of the sandbox and those in it. /inputs has attachments, skills' files and large results."""
        return (await calls.run(ctx, action="list", path=path)).response.result or "[The folder is empty.]"

    # Untrusted, because their output may come from an attachment or from another tool's external content.
    return [
        replace(builtin(declared), timeout_s=settings.timeout_s + ALLOWANCE_S, untrusted=True)
        for declared in (run_bash, run_python, write_file, read_file, list_files)
    ]


def _files_of(done: SandboxCallResult) -> list[File]:
    return [File(one_line(name, MAX_NAME_CHARS) or "file", content) for name, content in done.response.files]


def _report_files(done: SandboxCallResult, ctx: ToolContext) -> JsonObject:
    given = [internals_of(ctx).files.add(file) for file in _files_of(done)]
    fields = {"given_to_user": [file.name for file in given], "new_inputs": done.new_inputs[-MAX_INPUTS_NAMED:]}
    return {key: names for key, names in fields.items() if names}


def _notes(done: SandboxCallResult, settings: SandboxSettings) -> list[str]:
    ran, disk = done.response.result, f"{settings.disk_bytes // MIB} MiB"
    reasons = {
        "time": f"it timed out after {round(done.timeout_s, 1):g} seconds",
        "memory": f"it used more than {settings.memory_bytes // MIB} MiB of memory, counting files in /tmp",
        "disk": f"the workspace passed {disk}",
        "output": f"it printed more than {settings.output_bytes} bytes. Write to a file instead",
        "cancel": "its turn was stopped",
    }
    notes = [f"The command was stopped: {reasons[ran['stopped']]}."] if ran["stopped"] else []
    if ran["is_full"]:
        notes.append(f"The workspace holds more than {disk}. Nothing can be written until you delete something.")
    if ran["left_out"]:
        notes.append(
            f"{ran['left_out']} of the files in outputs/ did not reach the user: too large, or more than {MAX_FILES}."
        )
    return notes


def _page(text: str, offset: int) -> str:
    end = offset + PAGE_CHARS
    onward = f"\n[Up to character {end} of {len(text)}. Next: offset={end}.]" if end < len(text) else ""
    return text[offset:end] + onward
