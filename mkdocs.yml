site_name: gym_recorders
site_description: Record Gymnasium envs into Zarr, and feed training from them.
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: "*.py*"
not_in_nav: examples/*
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }

theme:
  name: material
  font: false # so that the pages load nothing from other hosts
  features: [content.code.copy, navigation.sections]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, { toc: { permalink: true } }]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false } # for the keys of `**options`
            filters: ["!^_", "!^reader$"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - concepts.md
  - Guides:
      - guides/rl-training.md
      - guides/replay-buffer.md
      - guides/demonstrations.md
      - guides/cameras.md
      - guides/offline-rl.md
      - guides/robot-policy.md
      - guides/sharing.md
      - guides/moving.md
  - Reference:
      - recording.md
      - choosing.md
      - environments.md
      - reading.md
      - training.md
      - cli.md
      - converting.md
      - scaling.md
      - reliability.md
      - format.md
      - api.md
      - docstrings.md
  - The project:
      - performance.md
      - tested.md
      - CHANGELOG.md
      - CONTRIBUTING.md
      - architecture.md
