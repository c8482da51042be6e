"""The command `site`."""

from pathlib import Path

import click

from tutlib.cli.options import DIRECTORY, overwrite_option


@click.command("site")
@click.option("--out", "output_directory", type=DIRECTORY, default="site", help="Directory for the website.")
@click.option(
    "--repository",
    "address",
    metavar="URL",
    help="The course's address on GitHub, which adds Colab and Kaggle buttons to the lessons.",
)
@click.option(
    "--revision", help="The branch, tag or commit that those buttons install, if not the default branch."
)
@overwrite_option
def build_website(output_directory: Path, address: str | None, revision: str | None, overwrite: bool) -> None:
    """Build the course's static website from the saved notebooks and the manual. Nothing is trained."""
    from tutlib.course.tools.site.build import build_site
    from tutlib.course.tools.site.repository import parse_repository

    repository = parse_repository(address, revision)
    index_path = build_site(output_directory, repository, overwrite)
    click.echo(f"The website is in {output_directory}. Open {index_path} in a browser.")
