"""Miniature models. The folder is also a node pack, which only the demo's and the tests' servers load."""


async def comfy_entrypoint():
    from .loaders import Miniatures

    return Miniatures()
