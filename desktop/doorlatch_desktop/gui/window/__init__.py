"""The main window and its pages. The window is created when it is opened, and destroyed when it is closed."""
