"""Rewriting the links and images of the repository's files for the site."""

import base64
import html
import io
import logging
import mimetypes
import posixpath
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from PIL import Image

from tutlib._utils.errors import TutlibError
from tutlib._utils.files import get_resource_path
from tutlib._utils.outputs import compute_sha256
from tutlib.course.tools.site.pages import get_relative_url
from tutlib.course.tools.site.repository import Repository

LOGGER = logging.getLogger(__name__)
LINK_PATTERN = re.compile(r'<a href="(?P<url>[^"]*)"(?P<attributes>[^>]*)>(?P<body>.*?)</a>', re.DOTALL)
IMAGE_PATTERN = re.compile(r'<img src="(?P<url>[^"]*)"(?P<attributes>[^>]*?)\s*/?>')
DATA_URL_PATTERN = re.compile(r"data:(?P<mime_type>[^;,]+);base64,(?P<content>.*)")


def _resolve_path(url: SplitResult, source_path: str) -> str:
    """Return the path, from the repository's root, that a relative URL in `source_path` points to."""
    path = posixpath.join("/", posixpath.dirname(source_path), unquote(url.path))
    return posixpath.normpath(path).lstrip("/")


@dataclass
class LinkResolver:
    """Rewrites relative URLs, and collects the images that the pages show.

    In the methods, `source_path` is the file that holds the URLs, from the repository's root, and
    `page_name` is the page that shows them.

    Args:
        page_names: Maps the path of each source file to the name of its page.
        repository: Serves the files that have no page. Without it, a link to one becomes plain text.
        images: Receives the content of each image, by its path in the site.
    """

    page_names: dict[str, str]
    repository: Repository | None = None
    images: dict[str, bytes] = field(default_factory=dict)

    def rewrite_links(self, markup: str, source_path: str, page_name: str) -> str:
        """Point each relative link in `markup` to a page or to the repository."""

        def rewrite_link(match: re.Match[str]) -> str:
            url = self._resolve_link(html.unescape(match["url"]), source_path, page_name)
            if url is None:
                return match["body"]
            return f'<a href="{html.escape(url)}"{match["attributes"]}>{match["body"]}</a>'

        return LINK_PATTERN.sub(rewrite_link, markup)

    def extract_images(self, markup: str, source_path: str, page_name: str) -> str:
        """Make each image in `markup` a file of the site. A remote image becomes its alt text."""

        def extract_image(match: re.Match[str]) -> str:
            url = html.unescape(match["url"])
            if urlsplit(url).netloc:
                alt_attribute = re.search(r'alt="([^"]*)"', match["attributes"])
                return alt_attribute[1] if alt_attribute else ""
            content, suffix = _read_image(url, source_path)
            site_path = f"_images/{compute_sha256(content)[:16]}{suffix}"
            self.images[site_path] = content
            attributes = match["attributes"] + _format_size_attributes(content, suffix)
            return f'<img src="{get_relative_url(site_path, page_name)}"{attributes}>'

        return IMAGE_PATTERN.sub(extract_image, markup)

    def _resolve_link(self, address: str, source_path: str, page_name: str) -> str | None:
        url = urlsplit(address)
        is_site_link = not url.path or url.path.endswith(".html")
        if url.scheme or url.netloc or is_site_link:
            return address
        path = _resolve_path(url, source_path)
        fragment = f"#{url.fragment}" if url.fragment else ""
        if path in self.page_names:
            return get_relative_url(f"{self.page_names[path]}.html", page_name) + fragment
        is_shipped = path.startswith(("docs/", "notebooks/"))
        if is_shipped and not get_resource_path(path).exists():
            LOGGER.warning(
                f"{source_path} links to {path}, which does not exist. {page_name}.html omits the link."
            )
            return None
        if self.repository is None:
            return None
        return self.repository.get_file_url(path) + fragment


def _read_image(url: str, source_path: str) -> tuple[bytes, str]:
    """Return the content and the file suffix of the image at a data URL or a relative URL."""
    data_url = DATA_URL_PATTERN.fullmatch(url)
    if data_url:
        return base64.b64decode(data_url["content"]), mimetypes.guess_extension(data_url["mime_type"]) or ""
    path = _resolve_path(urlsplit(url), source_path)
    image_file = get_resource_path(path)
    if not image_file.is_file():
        raise TutlibError(f"{source_path} shows the image {url!r}, but {path} does not exist.")
    return image_file.read_bytes(), image_file.suffix


def _format_size_attributes(content: bytes, suffix: str) -> str:
    """With these attributes, the text does not move while the image loads."""
    if suffix == ".svg":
        return ""
    with Image.open(io.BytesIO(content)) as image:
        return f' width="{image.width}" height="{image.height}"'
