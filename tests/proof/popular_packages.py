"""`make packages`: the packages that tool writers reach for most, each used in a fresh worker with the default limits.

It needs a package index. What it installs is kept in pytest's cache, so only the first run is slow.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from driving import Sayso

pytestmark = pytest.mark.timeout(1200)

# Each sets `got`. It runs in its scratch folder, where t.csv has two rows, and URL answers {"a": 1}.
USES = {
    "numpy": ("import numpy as n; got = n.linalg.solve(n.eye(2) * 2, [2, 4]).tolist()", [1, 2]),
    "pandas": (
        "import pandas as p; p.read_csv('t.csv').to_parquet('t.pq'); got = int(p.read_parquet('t.pq').b.sum())",
        6,
    ),
    "polars": ("import polars as p; got = p.scan_csv('t.csv').select(p.col('b').sum()).collect().item()", 6),
    "duckdb": ("import duckdb; got = duckdb.connect('t.db').sql(\"select sum(b) from 't.csv'\").fetchall()[0][0]", 6),
    "pyarrow": ("import pyarrow.dataset as d; got = d.dataset('t.csv', format='csv').to_table().num_rows", 2),
    "scipy": ("from scipy import linalg, stats; got = [linalg.det([[2, 0], [0, 2]]), stats.norm.cdf(0)]", [4, 0.5]),
    "scikit-learn": (
        "from sklearn.cluster import KMeans; got = len(set(KMeans(2).fit_predict([[0.0], [1.0], [9.0]])))",
        2,
    ),
    "sympy": ("import sympy; got = str(sympy.diff('x**3'))", "3*x**2"),
    "networkx": ("import networkx as n; got = n.shortest_path(n.path_graph(3), 0, 2)", [0, 1, 2]),
    "sqlalchemy": (
        "import sqlalchemy as s; got = s.create_engine('sqlite:///t.db').connect().scalar(s.text('select 7'))",
        7,
    ),
    "pydantic": ("import pydantic; got = pydantic.TypeAdapter(list[int]).validate_json('[\"1\"]')", [1]),
    "openpyxl": (
        "import openpyxl as o; w = o.Workbook(); w.active['A1'] = 5; w.save('t.xlsx')\n"
        "got = o.load_workbook('t.xlsx').active['A1'].value",
        5,
    ),
    "xlsxwriter": (
        "import xlsxwriter as x; w = x.Workbook('t.xlsx'); w.add_worksheet().write(0, 0, 5); w.close()\n"
        "got = open('t.xlsx', 'rb').read(2).decode()",
        "PK",
    ),
    "python-docx": (
        "import docx; d = docx.Document(); d.add_paragraph('hi'); d.save('t.docx')\n"
        "got = docx.Document('t.docx').paragraphs[0].text",
        "hi",
    ),
    "python-pptx": (
        "import pptx; p = pptx.Presentation(); p.slides.add_slide(p.slide_layouts[0]); p.save('t.pptx')\n"
        "got = len(pptx.Presentation('t.pptx').slides)",
        1,
    ),
    "reportlab": ("got = open(pdf(), 'rb').read(4).decode()", "%PDF"),
    "pypdf": ("import pypdf; got = pypdf.PdfReader(pdf()).pages[0].extract_text().strip()", "hi"),
    "pdfplumber": (
        "import pdfplumber; p = pdfplumber.open(pdf()).pages[0]; p.to_image().save('t.png'); got = p.extract_text()",
        "hi",
    ),
    "pymupdf": ("import pymupdf; p = pymupdf.open(pdf())[0]; got = [p.get_text(), p.get_pixmap().n]", ["hi\n", 3]),
    "markdown": ("import markdown; got = markdown.markdown('*a*', extensions=['tables'])", "<p><em>a</em></p>"),
    "jinja2": ("import jinja2; got = jinja2.Template('{{ a + 1 }}').render(a=1)", "2"),
    "pillow": (
        "from PIL import Image, ImageDraw; i = Image.new('RGB', (40, 20)); ImageDraw.Draw(i).text((0, 0), 'hi')\n"
        "i.save('t.jpg'); got = Image.open('t.jpg').size",
        [40, 20],
    ),
    "matplotlib": (
        "import matplotlib.pyplot as p; p.plot([1, 2]); p.title('hi'); p.savefig('t.png')\n"
        "got = p.imread('t.png').shape",
        [480, 640, 4],
    ),
    "seaborn": ("import seaborn; a = seaborn.barplot([1, 2]); a.figure.savefig('t.png'); got = len(a.patches)", 2),
    "plotly": ("import plotly.express as p; got = 'newPlot' in p.bar(y=[1]).to_html(include_plotlyjs=False)", True),
    "opencv-python-headless": (
        "import cv2, numpy; cv2.imwrite('t.png', cv2.resize(numpy.zeros((900, 900), 'uint8'), (400, 400)))\n"
        "got = cv2.imread('t.png').shape",
        [400, 400, 3],
    ),
    "qrcode": ("import qrcode; i = qrcode.make('hi'); i.save('t.png'); got = i.size", [290, 290]),
    "beautifulsoup4": ("import bs4; got = bs4.BeautifulSoup('<p>hi', 'lxml').p.text", "hi"),
    "lxml": ("from lxml import etree; got = etree.fromstring('<a><b>hi</b></a>').xpath('//b/text()')", ["hi"]),
    "pyyaml": ("import yaml; got = yaml.load('a: 1', yaml.CSafeLoader)", {"a": 1}),
    "jsonschema": ("import jsonschema; got = jsonschema.Draft202012Validator({'type': 'string'}).is_valid(1)", False),
    "feedparser": ("import feedparser; got = feedparser.parse('<rss><channel><title>hi</title>').feed.title", "hi"),
    "python-dateutil": (
        "from dateutil import parser, tz; got = str(parser.parse('1 Jan 2020 0:00Z').astimezone(tz.gettz('Japan')))",
        "2020-01-01 09:00:00+09:00",
    ),
    "tree-sitter-python": (
        "import tree_sitter as t, tree_sitter_python as p\n"
        "got = t.Parser(t.Language(p.language())).parse(b'a = 1').root_node.type",
        "module",
    ),
    "sqlglot": ("import sqlglot; got = sqlglot.transpile('select 1')", ["SELECT 1"]),
    "rapidfuzz": ("from rapidfuzz import process; got = process.extractOne('helo', ['hello', 'bye'])[0]", "hello"),
    "rich": (
        "from rich.console import Console; c = Console(record=True); c.print('[b]hi'); got = c.export_text()",
        "hi\n",
    ),
    "cryptography": (
        "from cryptography.fernet import Fernet as F; f = F(F.generate_key()); got = f.decrypt(f.encrypt(b'a'))[0]",
        97,
    ),
    "psutil": (
        "import psutil as p; me = p.Process()\n"
        "got = all([me.memory_info().rss, me.num_threads(), p.virtual_memory().total, p.cpu_count(logical=False)])",
        True,
    ),
    "gitpython": ("import git; r = git.Repo.init('.'); got = r.untracked_files", ["t.csv"]),
    "ruff": (
        "import subprocess; got = subprocess.check_output(['ruff', 'format', '--isolated', '-'], input=b'a=1')[1]",
        32,
    ),
    "requests": ("import requests; got = requests.get(URL).json()", {"a": 1}),
    "httpx": ("import httpx; got = httpx.get(URL).json()", {"a": 1}),
    "aiohttp": (
        "import aiohttp, asyncio\nasync def get():\n    async with aiohttp.request('GET', URL) as reply:\n"
        "        return await reply.json()\ngot = asyncio.run(get())",
        {"a": 1},
    ),
    "boto3": (
        "import boto3; s3 = boto3.client('s3', endpoint_url=URL, aws_access_key_id='a', aws_secret_access_key='b')\n"
        "got = s3.get_object(Bucket='abc', Key='k')['Body'].read().decode()",
        '{"a": 1}',
    ),
    "openai": ("import openai; got = openai.OpenAI(base_url=URL, api_key='k').models.retrieve('m').a", 1),
}

SOURCE = '''\
# /// script
# dependencies = {dependencies}
# [tool.sayso]
# network = ["{url}"]
# run = ["git", "ruff"]
# ///
"""Use a package."""
import os
from sayso_worker import tool

def pdf():
    from reportlab.pdfgen.canvas import Canvas
    page = Canvas("t.pdf")
    page.drawString(50, 50, "hi")
    page.save()
    return "t.pdf"

@tool
def use(ctx, code: str):
    """Run code."""
    os.chdir(ctx.scratch)
    (ctx.scratch / "t.csv").write_text("a,b\\n1,2\\n3,4\\n")
    exec(code, names := dict(pdf=pdf, URL="{url}"))
    return names["got"]
'''


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", "8")
        self.end_headers()
        self.wfile.write(b'{"a": 1}')


@pytest.fixture(scope="module")
def script(request, tmp_path_factory):
    sayso = Sayso(tmp_path_factory.mktemp("workspace"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = SOURCE.format(
            dependencies=json.dumps([*USES, "tree-sitter"]), url=f"http://127.0.0.1:{server.server_port}"
        )
        (sayso.workspace / "popular.py").write_text(source)
        script = sayso.script(env={"SAYSO_HOME": str(request.config.cache.mkdir("popular"))})
        defined = script.ok("/extension define popular.py")
        script.ok("/extension resolve popular r1")
        script.ok(f"/extension approve popular r1 {defined['hash']}")
        yield script
        script.close()
        server.shutdown()


@pytest.mark.parametrize("package", USES)
def test_it_simply_works(script, package):
    code, expected = USES[package]
    script.ok("/extension run popular r1")
    result = script.send(f"/extension call use {json.dumps({'code': code})}")
    log = script.send("/extension logs popular")["message"][-1500:]
    script.send("/extension stop popular")
    assert (result["ok"], result["data"]) == (True, expected), f"{result['message']}\n{log}"


def test_the_number_of_cores_does_not_decide_whether_they_fit(script):
    for code in (
        "import duckdb; got = duckdb.sql(\"select current_setting('threads')\").fetchall()[0][0]",
        "import polars; got = polars.thread_pool_size()",
        "import cv2; got = cv2.getNumThreads()",
    ):
        script.ok("/extension run popular r1")
        assert script.ok(f"/extension call use {json.dumps({'code': code})}") == 1
        script.ok("/extension stop popular")
