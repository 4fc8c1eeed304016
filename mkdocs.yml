site_name: somrl
site_description: Tabular reinforcement learning on self-organising maps, for Gymnasium
use_directory_urls: false # so that site/index.html works without a server

theme:
  name: readthedocs
  highlightjs: false # it would load from the web
extra_css: [style.css]

nav:
  - index.md
  - concepts.md
  - User guide:
      - walkthrough.md
      - command-line.md
      - maps.md
      - wrapper.md
      - agents.md
      - datasets.md
      - robot.md
      - plots.md
      - distil.md
      - export.md
      - comparing.md
      - teaching.md
  - Extending somrl:
      - own-environment.md
      - own-agent.md
  - Reference:
      - glossary.md
      - benchmarks.md
      - save-format.md
      - api.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_unknown_params: false }
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true # settings have none, and this shows their defaults
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
