import pytest
from PySide6.QtGui import QImage, QTextDocument

from rigtune.widgets.chat.markdown import Piece, pieces_of
from rigtune.widgets.chat.text_blocks import CodeBlock, MarkdownView, TextBlock

ANSWER = "Use **this**:\n\n1. First\n   ```sh\n   ls\n     -l\n   ```\n2. Then\n\n````\n```\n````\n~~~py\nopen"


@pytest.fixture
def view(qtbot):
    qtbot.addWidget(view := MarkdownView())
    view.resize(400, 100)
    view.show()
    return view


@pytest.fixture
def picture(tmp_path):
    QImage(8, 8, QImage.Format.Format_RGB32).save(str(tmp_path / "p.png"))
    return tmp_path / "p.png"


def texts_of(view):
    return [(block.editor if isinstance(block, CodeBlock) else block).toPlainText() for block in view.blocks]


def test_code_is_told_from_prose():
    assert pieces_of(ANSWER) == [
        Piece("Use **this**:\n\n1. First"),
        Piece("ls\n  -l", is_code=True),
        Piece("2. Then"),
        Piece("```", is_code=True),
        Piece("open", is_code=True),
    ]
    assert pieces_of("```a``` is inline") == [Piece("```a``` is inline")]


@pytest.mark.parametrize("unit", ["word ", "a line\n", "A paragraph.\n\n", "x"])
def test_long_prose_is_cut_without_loss_and_only_its_end_changes(unit):
    text = unit * (30_000 // len(unit))
    pieces = pieces_of(text)
    assert max(len(piece.text) for piece in pieces) <= 4000
    assert "".join("".join(piece.text.split()) for piece in pieces) == "".join(text.split())
    assert pieces_of(text + unit * 9)[: len(pieces) - 1] == pieces[:-1]


def test_an_answer_that_arrives_in_pieces_ends_the_same(view):
    for end in range(len(ANSWER) + 1):
        view.show_text(ANSWER[:end])
    assert texts_of(view) == ["Use this:\nFirst", "ls\n  -l", "Then", "```", "open"]


def test_a_models_text_loads_nothing_and_hides_nothing(view, picture):
    view.show_text(f'![a]({picture}) <img src="{picture}"> [here](http://127.0.0.1/x) <b>bold</b>')
    (block,) = view.blocks
    assert block.toPlainText() == f'[image: a] ({picture}) <img src="{picture}"> here (http://127.0.0.1/x) <b>bold</b>'
    assert "<img" not in block.toHtml()
    assert "href" not in block.toHtml()


def test_a_block_would_refuse_a_picture_that_got_through(qtbot, picture):
    qtbot.addWidget(block := TextBlock())
    assert not block.document().resource(QTextDocument.ResourceType.ImageResource, picture.as_uri())


def test_a_word_longer_than_the_line_wraps(view, qtbot):
    view.show_text("x" * 500)
    qtbot.waitUntil(lambda: view.blocks[0].height() > 60)
    assert view.width() == 400
