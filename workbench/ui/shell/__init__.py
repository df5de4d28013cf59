"""The frame around the pages: docks, banners, dialogs and the start page."""
