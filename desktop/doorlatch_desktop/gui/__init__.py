"""The Qt front end: the tray icon, the approval card and the main window."""
