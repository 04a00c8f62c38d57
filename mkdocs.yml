site_name: counterplay
site_description: Train a language model against a counter-player, so that it is paid for being right.
strict: true
use_directory_urls: false  # so that site/index.html opens from a disk

nav:
  - index.md
  - quickstart.md
  - concepts.md
  - auditor.md
  - debate.md
  - judges.md
  - agents.md
  - tasks.md
  - grading.md
  - sandbox.md
  - hacks.md
  - other-trainers.md
  - games.md
  - runs.md
  - scaling.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/recipes.md
      - reference/games.md
      - reference/python.md
      - reference/tasks.md
      - reference/run-folder.md
  - results.md
  - internals.md

hooks:
  - scripts/site_links.py
not_in_nav: /repository/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site asks no other host for anything
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that code hosts give, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
