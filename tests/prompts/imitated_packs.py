"""Nodes with the inputs, outputs and containers of popular packs. In-process tests and the tests' server load it."""

import nodes
import torch

NODE_CLASS_MAPPINGS = {}
STEPS = {"steps": ("INT", {"default": 12}), "sampler_name": (["euler", "heun"],)}


class Wildcard(str):
    def __ne__(self, other):
        return False


def node(gives, required=(), optional=(), **attributes):
    def declared(inputs):
        return {name: (kind,) if isinstance(kind, str) else kind for name, kind in dict(inputs).items()}

    def register(function):
        inputs = classmethod(lambda _: {"required": declared(required), "optional": declared(optional)})
        members = {"INPUT_TYPES": inputs, "RETURN_TYPES": gives, "FUNCTION": "run", "run": staticmethod(function)}
        NODE_CLASS_MAPPINGS[function.__name__] = type(function.__name__, (), members | attributes)

    return register


def load(ckpt_name):
    return nodes.UNETLoader().load_unet(ckpt_name, "default")[0]


def sample(model, steps, sampler_name):
    config = model.model.model_config.unet_config
    text = [[torch.zeros(1, 4, config["context_in_dim"]), {"pooled_output": torch.zeros(1, config["vec_in_dim"])}]]
    empty = {"samples": torch.zeros(1, 16, 16, 16)}
    return nodes.common_ksampler(model, 0, steps, 1.0, sampler_name, "simple", text, text, empty)[0]


FILE = {"ckpt_name": (["flux.safetensors"],)}


# A dict, whose settings are put in by a node before the sampler.
@node(("PIPE_LINE", "MODEL"), FILE)
def DictLoader(ckpt_name):
    model = load(ckpt_name)
    return {"model": model, "settings": {}}, model


@node(("PIPE_LINE",), {"pipe": "PIPE_LINE", **STEPS})
def DictSettings(pipe, **settings):
    return (pipe | {"settings": settings},)


@node(("PIPE_LINE", "IMAGE"), {"pipe": "PIPE_LINE"}, {"model": "MODEL"}, OUTPUT_NODE=True)
def DictRender(pipe, model=None):
    latent = sample(model or pipe["model"], **pipe["settings"])
    return pipe, latent["samples"][:, :3].movedim(1, -1)


@node(("PIPE_LINE", "MODEL", "LATENT", "IMAGE"), {"pipe": "PIPE_LINE"})
def DictUnpack(pipe):
    return pipe, pipe["model"], None, None


# A tuple, and objects that sample for another node.
@node(("BASIC_PIPE",), {"model": "MODEL"})
def ToTuple(model):
    return ((model, None, None),)


@node(("BASIC_PIPE", "LATENT"), {"basic_pipe": "BASIC_PIPE", **STEPS})
def TupleSampler(basic_pipe, **settings):
    return basic_pipe, sample(basic_pipe[0], **settings)


@node(("KSAMPLER",), {"basic_pipe": "BASIC_PIPE", **STEPS})
def SamplerProvider(basic_pipe, **settings):
    return (lambda: sample(basic_pipe[0], **settings),)


@node(("REGIONS",), {"provided": "KSAMPLER"})
def Region(provided):
    return ([provided],)


@node(("LATENT",), {"base": "KSAMPLER", "regions": "REGIONS"})
def RegionalSampler(base, regions):
    return ([provided() for provided in (*regions, base)][-1],)


# A loader that never gives its models out, in a type whose name tells nothing.
@node(("XL_SET", "DEPENDENCIES"), {"base_ckpt_name": FILE["ckpt_name"]})
def SetLoader(base_ckpt_name):
    return (load(base_ckpt_name), None, load(base_ckpt_name)), base_ckpt_name


@node(("LATENT",), {"models": "XL_SET", **STEPS}, {"dependencies": "DEPENDENCIES"})
def SetSampler(models, dependencies=None, **settings):
    return ([sample(model, **settings) for model in models[::2]][-1],)


# A context that hands on everything, steps included.
@node(
    ("BIG_CONTEXT", "MODEL", "LATENT", "INT"),
    optional={"base": "BIG_CONTEXT", "model": "MODEL", "steps": ("INT", {"forceInput": True})},
    RETURN_NAMES=("CONTEXT", "MODEL", "LATENT", "STEPS"),
)
def BigContext(base=(), **given):
    context = dict(base) | given
    return context, context.get("model"), None, context.get("steps")


@node((Wildcard("*"),), optional={"first": Wildcard("*"), "second": Wildcard("*")})
def AnySwitch(first=None, second=None):
    return (second if first is None else first,)


# A sampler that takes its model from the latent of the one before it.
@node(("LATENT",), STEPS, {"model": "MODEL", "latent": "LATENT"})
def ChainSampler(model=None, latent=None, **settings):
    model = model or latent["model"]
    return (sample(model, **settings) | {"model": model},)


@node(("LATENT",), {"model": "MODEL", "guider": "GUIDER", "sigmas": "SIGMAS"})
def LoopingSampler(model, guider, sigmas):
    return (sample(guider.model_patcher, len(sigmas) - 1, "euler"),)


@node(("WRAPPERMODEL",), FILE)
def WrapperLoader(ckpt_name):
    return (ckpt_name,)


@node(("LATENT",), {"model": "WRAPPERMODEL", **STEPS})
def WrapperSampler(model, **settings):
    return ({"samples": torch.zeros(1, 4, 8, 8)},)


@node(("IMAGE",), {"model": "MODEL", **STEPS}, OUTPUT_NODE=True)
def SchedulePlot(model, **settings):
    return (torch.zeros(1, 8, 8, 3),)


@node(("MODEL",), {"model": "MODEL"})
def TeaCache(model):
    return (model,)


@node((), optional={"anything": "*"})
def Broadcaster(anything=None):
    return ()


@node((), {"anything": "*"}, OUTPUT_NODE=True)
def Keep(anything):
    return ()
