site_name: fastlinreg
site_description: "Linear regressions by the million: fast, and right by default."

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

extra_css: [style.css]
hooks: [tools/docs_hooks.py]

markdown_extensions:
  - admonition
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # it would import kernels that this CPU may be unable to run
            docstring_options:
              warn_unknown_params: false # the estimators inherit their constructors
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn

nav:
  - Start:
      - Overview: index.md
      - quickstart.md
      - recipes.md
      - migrating.md
      - The textbook's course: textbook.md
  - Fitting:
      - stacks.md
      - groups.md
      - rolling.md
      - formulas.md
      - panels.md
      - instruments.md
      - event-studies.md
      - robust.md
      - penalties.md
      - descent.md
  - Large and labelled data:
      - wide.md
      - pieces.md
      - xarray.md
      - polars.md
  - Results:
      - results.md
      - errors.md
      - saving.md
  - Look up:
      - reference.md
      - accuracy.md
      - speed.md
  - For contributors:
      - architecture.md
      - development.md
      - methods.md
      - file-format.md
