# The navigation is the README's table of pages: see docs/site_hooks.py.
site_name: thetahat
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, src]

theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from another host
  navigation_depth: 3
extra_css: [site.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 4}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            filters: ["!^_"]
            heading_level: 3
            members_order: alphabetical
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_toc_entry: false
            show_source: false
