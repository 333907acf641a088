"""Keep a tool's large result out of the prompt, and let the model read it a piece at a time."""

from dataclasses import replace
from typing import Any

from pydantic_ai import FunctionToolset, ModelRetry, ToolReturn
from pydantic_ai.messages import ToolReturnPart

READER = "read_stored_result"
CHARACTERS_A_TOKEN = 4  # a rule of thumb: the provider's tokeniser is not at hand


class Store:
    """The results of one run."""

    def __init__(self, tokens: int) -> None:
        self._most = tokens * CHARACTERS_A_TOKEN
        self._texts: list[str] = []

    def toolset(self) -> FunctionToolset[Any]:
        async def read(result: int, start: int = 0) -> str:
            if not 1 <= result <= len(self._texts) or start < 0:
                raise ModelRetry("There is no such stored result, or no such place in it.")
            return self._texts[result - 1][start : start + self._most]

        toolset: FunctionToolset[Any] = FunctionToolset(id="savings-kit-offload")
        about = f"Read up to {self._most} characters of a stored result, from the character `start`."
        toolset.add_function(read, name=READER, description=about)
        return toolset

    def shrink(self, result: Any) -> Any:
        if isinstance(result, ToolReturn):
            return replace(result, return_value=self.shrink(result.return_value))
        part = ToolReturnPart(READER, result)
        text = part.model_response_str()
        if part.files or len(text) <= self._most:
            return result
        self._texts.append(text)
        return (
            f"This result has {len(text)} characters, so it is stored as result {len(self._texts)}. "
            f"Read it with {READER}."
        )

    def clear(self) -> None:
        self._texts.clear()
