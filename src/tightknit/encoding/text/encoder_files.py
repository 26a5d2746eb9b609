"""The files of a pretrained encoder, in a folder or in a repository on Hugging Face."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tightknit.runtime.diagnostics import InputError, option

TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class EncoderFiles:
    """An encoder's files. Those of a repository all come from one commit, through its cache.

    A file counts as absent from a repository only if the listing lacks it. So a failed download is
    always an error, and the next attempt asks again.
    """

    name: str
    folder: Path
    revision: str | None = None  # the commit, or None for a local folder
    listing: frozenset[str] = frozenset()  # the files that can be downloaded

    @classmethod
    def on_this_machine(cls, name: str, revision: str | None) -> Self | None:
        """Return the files that are in a local folder or in the cache, which download nothing."""
        from huggingface_hub import try_to_load_from_cache

        if Path(name).is_dir():
            return cls(name, Path(name))
        with suppress(ValueError):  # `name` is not a valid repository name
            if isinstance(found := try_to_load_from_cache(name, TOKENIZER, revision=revision), str):
                return cls(name, Path(found).parent, Path(found).parent.name)
        return None

    @classmethod
    def all_of(cls, name: str, revision: str | None = None) -> "EncoderFiles":
        """Return all of an encoder's files. Any that the cache lacks is downloaded when needed."""
        from huggingface_hub import get_cached_repo_tree, snapshot_download
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        def listed(folder: Path) -> EncoderFiles:
            entries = get_cached_repo_tree(name, revision=folder.name)
            return cls(name, folder, folder.name, frozenset(entry.path for entry in entries))

        if here := cls.on_this_machine(name, revision):
            with suppress(CachedRepoTreeNotFoundError):
                return listed(here.folder) if here.revision else here
        with _downloading(name, "list of files"):
            # This also caches the listing. Offline, it returns whatever part the cache has.
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=TOKENIZER))
            with suppress(CachedRepoTreeNotFoundError):
                return listed(folder)
        raise InputError(
            f"Hugging Face cannot be reached, and the cache does not say which files {name!r} has. "
            "Try again once it can be. If that encoder needs no files but the cached ones, give "
            f"{option('text_model', str(folder))}."
        )

    def path(self, file: str) -> Path | None:
        """Return where a file is, after any download, or None if the encoder has no such file."""
        from huggingface_hub import hf_hub_download

        if (relative := Path(file)).anchor or ".." in relative.parts:  # Files name other files.
            return None
        if (path := self.folder / relative).is_file():
            return path
        if (file := relative.as_posix()) not in self.listing:
            return None
        with _downloading(self.name, file):
            return Path(hf_hub_download(self.name, file, revision=self.revision))

    def json(self, file: str, kind: type = dict) -> Any:
        """Return a JSON file's contents, which are of this kind, and empty if there is no file."""
        if not (path := self.path(file)):
            return kind()
        with suppress(ValueError):
            if isinstance(contents := json.loads(path.read_bytes()), kind):
                return contents
        raise InputError(f"{path} is damaged: it does not hold the JSON that belongs there.")


@contextmanager
def _downloading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub passes on the errors of whichever HTTP library it uses.
        causes = [each for each in (error, error.__cause__) if each]
        said = " ".join(str(each).strip().partition("\n")[0] or repr(each) for each in causes)
        raise InputError(
            f"{option('text_model', name)} is no folder, and its {what} could not be had from "
            f"Hugging Face: {said}"
        ) from None
