site_name: rvfldl-dask
site_dir: build/site
strict: true
theme:
  name: readthedocs
  navigation_depth: 2
exclude_docs: |
  /site_hooks.py
  __pycache__/
hooks: [docs/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      # As on GitHub, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: true, warn_missing_types: false }
            extensions: [docs/site_hooks.py:InstalledNames]
            filters: ["!^_", "!_$"]
            inherited_members: true
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/corrections.md
      - tutorials/images.md
      - tutorials/sparse-codes.md
  - Models:
      - estimators.md
      - tables.md
      - text.md
      - validation.md
      - amounts.md
      - explaining.md
      - rare-classes.md
      - missing-labels.md
      - presets.md
      - sparse.md
      - margin.md
  - In production:
      - input.md
      - operations.md
      - export.md
      - clusters.md
      - report.md
  - Reference:
      - commands.md
      - config.md
      - api.md
      - formats.md
      - keys.md
      - upgrading.md
      - glossary.md
  - Background:
      - method.md
      - architecture.md
      - results.md
      - performance.md
      - benchmarks/README.md
