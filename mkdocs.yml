site_name: fairreg
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
use_directory_urls: false  # So that the pages link to each other when opened from disk.
exclude_docs: |
  example_plugin/
  *.py
  __pycache__/
hooks: [docs/api_entries.py, docs/root_pages.py]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            filters: ["!^_"]
nav:
  - README.md
  - tutorial.md
  - choosing.md
  - Audit and explain:
      - audit.md
      - trends.md
      - metrics.md
      - explain.md
  - Repair or train:
      - repair.md
      - search.md
      - erm.md
      - frp.md
      - fcro.md
      - losses.md
      - methods.md
      - encoders.md
      - models.md
  - Check and deploy:
      - requirements.md
      - sites.md
      - export.md
      - monitor.md
  - Studies and evidence:
      - benchmarks.md
      - Clusters: clusters.md
      - results.md
      - evidence.md
      - performance.md
  - Your data:
      - data.md
      - findings.md
      - inputs.md
      - dicom.md
      - paper-data.md
      - outputs.md
      - limits.md
  - Reference:
      - interop.md
      - plugins.md
      - api.md
      - architecture.md
      - contributing.md
      - CHANGELOG.md
