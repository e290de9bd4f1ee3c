"""Reads the page back as a tree."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from autotune.report.page import render_page
from autotune.report.tuned import read_tuned


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree, self.open = TreeBuilder(), []

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        self.open.append(tag)
        if tag in ("meta", "input"):
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def parse(html):
    parser = _Parser()
    parser.feed(html)
    return parser.tree.close()


def read_page():
    return parse(render_page(read_tuned(None, [])))


def text(element):
    return " ".join("".join(element.itertext()).split())


def rows(element, table):
    return [list(map(text, row)) for row in element.iterfind(f".//table[@class='{table}']//tr")]


def sections(page, kind="problem"):
    return page.findall(f".//section[@class='{kind}']")
