site_name: fairreg
theme: readthedocs
exclude_docs: |
  example_plugin/
  *.py
  __pycache__/
hooks: [docs/api_entries.py]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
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
  - index.md
  - tutorial.md
  - choosing.md
  - coming-from.md
  - Audit:
      - audit.md
      - requirements.md
      - trends.md
      - explain.md
      - metrics.md
      - subgroups.md
      - monitor.md
  - Repair:
      - repair.md
      - search.md
  - Train:
      - erm.md
      - frp.md
      - fcro.md
      - losses.md
      - methods.md
      - encoders.md
      - models.md
      - interop.md
  - Deploy:
      - sites.md
  - Compare and report:
      - benchmarks.md
      - results.md
      - performance.md
  - Your data:
      - data.md
      - inputs.md
      - findings.md
      - dicom.md
      - volumes.md
      - paper-data.md
      - outputs.md
      - limits.md
  - Extending:
      - plugins.md
      - api.md
      - architecture.md
      - contributing.md
