# Publishes the website to the gh-pages branch. Colab opens only notebooks that are in a branch.
name: pages

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: write

concurrency:
  group: pages
  cancel-in-progress: true

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the website
        run: >-
          python course.py site --out "$RUNNER_TEMP/site"
          --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --revision "$GITHUB_SHA"
      - name: Publish it
        # The branch holds one commit, so that rebuilds do not grow the repository. A custom domain is kept.
        run: |
          if git fetch --depth=1 origin gh-pages && git cat-file -e FETCH_HEAD:CNAME; then
            git show FETCH_HEAD:CNAME > "$RUNNER_TEMP/site/CNAME"
          fi
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git read-tree --empty
          git --work-tree="$RUNNER_TEMP/site" add --all --force -- ':/' ':(top,exclude)*.tutlib-outputs.json'
          commit=$(git commit-tree -m "Publish the website of $GITHUB_SHA" "$(git write-tree)")
          git push --force origin "$commit:refs/heads/gh-pages"
