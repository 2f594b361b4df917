site_name: mmstyle
strict: true
use_directory_urls: false # so that the built manual opens from the disk
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false # it would come from the network
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Get an answer:
      - index.md
      - timeline.md
  - Train on my data:
      - tutorial.md
      - data.md
      - recordings.md
      - features.md
      - tasks.md
      - recipes.md
  - Compare methods: studies.md
  - Ship a model: ship.md
  - Rewrite text: rewriting.md
  - Add a component: plugins.md
  - Methods:
      - models.md
      - fusions.md
      - rewriters.md
      - results.md
  - Reference:
      - runs.md
      - gpus.md
      - api.md
      - architecture.md
      - reference.md
