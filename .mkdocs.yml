# The manual as a site: mkdocs serve -f .mkdocs.yml
site_name: xlaplug
site_description: Find, configure, load and diagnose PJRT accelerator plugins
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: |
  /tools/
  __pycache__/
hooks: [docs/tools/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Web fonts would come from the network.
  icon: { logo: material/power-plug }
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Use the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Use the light theme }
extra_css: [site.css]

plugins:
  - search:
      # Also split at dots and underscores, so that a search finds a part of a name.
      separator: '[\s\-_.,:=()\[\]`/]+'

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # This makes the anchors that GitHub makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start:
      - Overview: index.md
      - Tutorials:
          - tutorials/diagnose.md
          - tutorials/run.md
          - tutorials/write-a-plugin.md
      - glossary.md
  - Diagnose:
      - doctor.md
      - doctor-clusters.md
      - fixes.md
      - hardware.md
      - frameworks.md
  - Run:
      - running.md
      - models.md
      - compiling.md
      - configuration.md
      - launching.md
      - jobs.md
      - spmd.md
  - Write a plugin:
      - writing-a-plugin.md
      - plugin-class.md
      - python-backends.md
      - rules.md
      - operators.md
      - tracing.md
      - recording.md
      - comparing.md
      - benchmarking.md
  - Reference:
      - reference/cli.md
      - commands.md
      - For programs:
          - reference/xlaplug.md
          - reference/errors.md
          - reference/spmd.md
          - reference/plugins.md
      - For frameworks:
          - reference/jax.md
          - reference/torch.md
          - reference/torch_xla.md
      - For plugins:
          - reference/sdk.md
          - reference/checks.md
          - reference/host.md
          - reference/layer.md
          - reference/conformance.md
          - reference/testing.md
          - reference/rules.md
  - Project:
      - performance.md
      - architecture.md
      - development.md
