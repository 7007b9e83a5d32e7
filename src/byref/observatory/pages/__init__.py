"""The web viewer: pages rendered on the server, with style sheets and scripts.

Recorded text reaches a page only through Jinja's or markupsafe's escaping, and the content security policy
admits nothing inline. So whatever is drawn to scale is SVG, whose geometry needs no style attribute.
"""
