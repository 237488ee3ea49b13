"""View models: the data that the window displays, and the parsing of its forms. Nothing here imports Qt."""
