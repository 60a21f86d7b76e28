"""From a project's files to validated specs.

`document` reads one file, `settings` is dayfold.yml, `kinds` has each kind of node, and `loader` puts them together.
`authoring`, `design` and `discovery` help to write such files.
"""
