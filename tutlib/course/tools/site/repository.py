"""The GitHub repository that a site is built for, and the URLs that follow from it."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from tutlib._utils.errors import TutlibError

PAGES_BRANCH = "gh-pages"
ADDRESS_PATTERN = re.compile(
    r"(?:https?://(?:www\.)?github\.com/|ssh://git@github\.com/|git@github\.com:)"
    r"(?P<name>[\w-]+/\.?[\w-][\w.-]*?)(?:\.git)?/*",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class Repository:
    """A repository on GitHub.

    Args:
        name: "OWNER/REPO".
        revision: A branch, tag or commit. None is the default branch.
    """

    name: str
    revision: str | None = None

    @property
    def url(self) -> str:
        return f"https://github.com/{self.name}"

    def get_file_url(self, path: str) -> str:
        """Return the URL of the file at `path`, which is relative to the repository's root."""
        return f"{self.url}/blob/{quote(self.revision or 'HEAD')}/{quote(path)}"

    def get_colab_url(self, site_path: str) -> str:
        """Return the URL that opens a notebook of the published site in Colab, which reads from a branch."""
        return f"https://colab.research.google.com/github/{self.name}/blob/{PAGES_BRANCH}/{quote(site_path)}"

    def get_kaggle_url(self, site_path: str) -> str:
        """Return the URL that opens a notebook of the published site in Kaggle."""
        return f"https://www.kaggle.com/kernels/welcome?src={self.url}/blob/{PAGES_BRANCH}/{quote(site_path)}"


def parse_repository(address: str | None, revision: str | None = None) -> Repository | None:
    """Parse the HTTPS or SSH address of a GitHub repository. Without an address, return None."""
    if address is None:
        if revision is not None:
            raise TutlibError(f"--revision requires --repository, got only --revision {revision!r}.")
        return None
    match = ADDRESS_PATTERN.fullmatch(address.strip())
    if match is None:
        raise TutlibError(
            "--repository must have the form https://github.com/OWNER/REPO or git@github.com:OWNER/REPO, "
            f"got {address!r}. Colab and Kaggle open notebooks from GitHub."
        )
    return Repository(match["name"], revision)
