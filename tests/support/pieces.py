"""A model whose text arrives in pieces of a chosen size, and what a stream made of it."""

from byref import Chunk, Model, Reply


class InPieces(Model):
    """Each request gets the next of `texts`."""

    def __init__(self, *texts, size=1):
        super().__init__("scripted")
        self.texts, self.size = list(texts), size

    async def respond(self, request, listener=None):
        text = self.texts.pop(0)
        for at in range(0, len(text) if listener else 0, self.size):
            listener.add([Chunk(text[at : at + self.size])])
        return Reply(text=text)


def streamed_text(events):
    return "".join(event.text for event in events if event.type == "text_delta")


def partials(events):
    return [event.partial for event in events if event.type == "output_delta"]
