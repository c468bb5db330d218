# Build or serve the site with `./bazelw run //docs:mkdocs -- build` or `-- serve`.
site_name: feedline
site_description: TensorFlow's input stack without TensorFlow
strict: true
use_directory_urls: false # So that the built site also opens from disk.
exclude_docs: |
  BUILD
  *.py
  __pycache__/
hooks:
  - docs/site_hooks.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The pages load nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_named_value: false
              returns_multiple_items: false
            docstring_section_style: list
            filters:
              - "!^_(?!_call__$)"
              # What every source or wrapper has is shown only on their two base classes.
              - "!^(fingerprint|recipe|shard_sizes|lengths|rowwise|own_order|content_digests)$"
              - "!^(prefetch|prefetch_rows|read_step|read_leaves)$"
              - "!^(parts|locate|routes|finish|join|fingerprint_of)$"
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            signature_crossrefs: true
            show_source: false
            show_symbol_type_heading: true
            show_symbol_type_toc: true

nav:
  - Start:
      - Overview: index.md
      - install.md
      - concepts.md
      - performance.md
      - migrating.md
      - limits.md
      - CHANGELOG.md
      - contributing.md
  - Tutorials:
      - Images: tutorials/images.md
      - Text: tutorials/text.md
      - Robot episodes: tutorials/episodes.md
      - Tables: tutorials/tables.md
      - Light curves: tutorials/light_curves.md
      - A Coral board: tutorials/board.md
  - Guides:
      - Reading data:
          - guides/own_data.md
          - guides/tfds_source.md
          - guides/records.md
          - guides/tables.md
          - guides/frames.md
          - guides/light_curves.md
          - guides/large_data.md
      - Making batches:
          - guides/pipeline.md
          - guides/scans.md
          - guides/preprocessing.md
          - guides/detection.md
          - guides/features.md
          - guides/hashing.md
          - guides/wavenet_input.md
          - guides/extending.md
      - Training:
          - guides/adapters.md
          - guides/trainers.md
          - guides/slow_training.md
      - Boards:
          - guides/edgetpu_bench.md
          - guides/deploy.md
  # docs/site_hooks.py writes commands.md, and reference/NAME.md from the module feedline.NAME.
  - Reference:
      - reference/feedline.md
      - cli.md
      - commands.md
      - reference/adapters.md
      - reference/adapters.orbax.md
      - reference/core.md
      - reference/dataset.md
      - reference/edgetpu_bench.md
      - reference/formats.md
      - reference/hashing.md
      - reference/hashing.keras_layers.md
      - reference/images.md
      - reference/pipeline.md
      - reference/preprocessing.md
      - reference/records.md
      - reference/tfds_source.md
      - reference/tfds_source.features.md
      - reference/wavenet_input.md
