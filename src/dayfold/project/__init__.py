"""From a project's files to validated specs. Nothing here touches a database or lists data.

`document` reads one file, `settings` is dayfold.yml, `kinds` lists the kinds of node, and `loader` puts them together.
"""
