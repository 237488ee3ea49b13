"""The consent workspace: sites, scans, banners and consent records. It does not import the gateway."""
