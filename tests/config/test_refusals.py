import random

import pytest

from taylorfit.config.load import load_experiment, parse_override
from taylorfit.config.schema import starter_text
from taylorfit.errors import InputError

BASE = "target: exp(x)\ndegree: 2\n"
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
PARAMETER_BOMB = "parameters:\n  p0: sin(1)\n" + "".join(f"  p{n + 1}: p{n}*p{n}\n" for n in range(60))
PARAMETER_CHAIN = "parameters:\n" + "".join(f"  p{n}: p{n + 1}\n" for n in range(2000))
MANY = ", ".join(f"x{n}" for n in range(21))


def refusal(source, *sets):
    with pytest.raises(InputError) as caught:
        source = source.encode() if isinstance(source, str) else source
        load_experiment(source, [parse_override(pair) for pair in sets], origin="case.yaml")
    return str(caught.value)


def short(value):
    return repr(value)[:40]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("optimiser: sklearn", "optimiser: unknown key; did you mean optimizer?"),
        ("degree: 5", "degree: repeated key; it is first set at case.yaml:2"),
        ("n: 10", "did you mean sampling.n?"),
        ("sampling: {noise: 1}", "noise belongs at the top level"),
        ("sampling.n: 10", "write this one nested"),
        ("objective: x", "taylorfit descent"),
        ("optimizer: {name: gd, lr: 1}", "did you mean learning_rate?"),
        ('"\\e[2J": 1', "\\x1b[2J: unknown key"),
        ("seed:2", "put a space after the colon"),
        ("sampling: {n:10}", "put a space after the colon"),
        ("\tseed: 2", "not tabs"),
        ("seed:\xa02", "no-break space"),
        ("```", "remove the ```"),
        ("seed = 2", "key: value"),
        ("sampling: {n: 10", "check the brackets"),
        ("seed: *nothing", "no complete anchor"),
        ("seed: &loop [*loop]", "no complete anchor"),
        ("seed: !!python/name:os.getcwd ''", "no YAML tags"),
        ("--- {seed: 2}", "second YAML document"),
        ("seed: " + "[" * 100 + "]" * 100, "nested too deeply"),
        ("noise: 0,1", "decimals take a point"),
        ("sampling: {low: -0,5}", "low: a comma separates items here; write decimals with a point"),
        ("sweep: {noise: [0,1, 0,25]}", "write decimals with a point"),
        ("sweep: {target: [max(x, 0), x]}", 'put it in quotes: "max(x, 0)"'),
        ("noise: -1", "noise: must be 0 or more, not -1"),
        ("noise: .inf", "must be finite"),
        ("noise: 1e999", "too large"),
        ("noise: [1, 2]", "put the key under sweep"),
        ("seed: 1.5", "seed: must be a whole number"),
        ("seed: -1", "seed: must be 0 or more"),
        ("repeats: 1e8", "limit of 10,000,000"),
        ("center: sqrt(-1)", "not a real, finite number"),
        ("center: {y: 1}", "center.y: is not among the variables"),
        ("parameters: {a: b, b: a}", "a -> b -> a"),
        ("parameters: {e: 1}", "built-in"),
        ("parameters: {x: 1}", "x is a variable"),
        ("parameters: {a b: 1}", "cannot use this"),
        ("parameters: {h: }", "has no value"),
        ("sampling: {distribution: unifrom}", "did you mean uniform?"),
        ("sampling: {std: 2}", "sampling.std: the uniform distribution does not take it"),
        ("sampling: {low: 2}", "must be above low"),
        ("sampling: {distribution: beta, a: 2}", "sampling.b: the beta distribution needs both"),
        ("sampling: {n: 2}", "3 terms need at least 3 distinct points, but the sample has only 2"),
        ("sampling: {n: 2e9}", "limit of 1,000,000,000"),
        ("sampling: {step: 0.1}", "only a grid"),
        ("sampling: {distribution: grid, step: 0.1, n: 21}", "n or step"),
        ("sampling: {distribution: grid, step: 0.3}", "must divide"),
        ("sampling: {distribution: grid, step: 1e-12}", "the limit is"),
        ("sampling: {high: 2, variables: {x: {high: 3}}}", "has no effect"),
        (f"sampling: {{variables: [{MANY}]}}", "the limit is 20"),
        ("terms: [1, 3]", "lists the power 3, but degree is 2"),
        ("terms: [1, 1]", "listed twice"),
        ("terms: 1, 2", "a list such as [1, 3]"),
        ("ridge: 1\nsampling: {n: inf}", "needs a finite n"),
        ("ridge: 1\nloss: max", "does not go with loss: max"),
        ("loss: max\nsampling: {n: inf, distribution: normal}", "bounded interval"),
        ("loss: sqaured", "did you mean squared?"),
        ("loss: x^2", "the residual r"),
        ("huber_delta: 2", "only loss: huber"),
        ("optimizer: closed_form\nloss: max", "closed_form cannot minimise the max loss; use remez"),
        ("optimizer: [gd, GD]", "give each its own label"),
        ("optimizer: []", "the list is empty"),
        ("optimizer: [{name: gd, momentum: 0.5}, {name: adam, momentum: 0.5}]", "gd does not take it"),
        ("optimizer: {name: gd, learning_rate: 0}", "must be above 0"),
        ("optimizer: {name: adam, momentum: 1}", "must be below 1"),
        ("optimizer: {name: gd, steps: 1, epochs: 1}", "steps or epochs"),
        ("optimizer: {name: gd, init: [1]}", "lists 1 coefficients, but there are 3 terms"),
        ("optimizer: {name: gd, batch_size: 1}\nsampling: {n: inf}", "needs a sample"),
        ("optimizer: {name: sklearn, estimator: Rigde}", "Ridge"),
        ("optimizer: {name: sklearn, estimator: Ridge, options: {alhpa: 1}}", "alpha"),
        *((f"name: {name}", "plain folder name") for name in ("a/b", "..", ".a", "a\\b", '"a\\nb"', "''", "a" * 300)),
        ("sweep: {sampling.hihg: [1]}", "sweep.sampling.hihg: unknown key; did you mean high?"),
        ("sweep: {parameters.hh: [1]}\nparameters: {h: 1}\ncenter: h", "no expression uses hh; did you mean h?"),
        ("sweep: {sampling.variables.z.high: [1]}\nsampling: {variables: [x]}", "no expression uses z"),
        ("sweep: {name: [a]}", "cannot be swept"),
        ("sweep: {" + ", ".join(f"parameters.a{n}: [1]" for n in range(101)) + "}", "101 keys; the limit is 100"),
        ("sweep: {seed: []}", "the list is empty"),
        ("sweep: {seed: 3}", "must be a list"),
        ("sweep: {seed: {from: 1}}", "both from and to"),
        ("sweep: {target: {from: 1, to: 2}}", "not a range"),
        ("sweep: {noise: {from: 0.1, to: 2}}", "needs a count"),
        ("sweep: {noise: {from: 0, to: 1, count: 3, log: true}}", "same sign"),
        ("sweep: {seed: {from: 0, to: 1e12}}", "the limit is 1,000,000"),
        ("sweep: {seed: {from: 0, to: 1000}, sampling.n: {from: 1, to: 1000}}", "1,001,000 cells"),
        ("sweep: {sampling.n: [5], sampling: {n: [6]}}", "repeated key"),
        ("sweep: {optimizer.steps: [5]}", "closed_form does not take it"),
        ("sweep: {optimizer: [gd, {name: gd, steps: 3}]}", "its own label"),
        ("sweep: {optimizer: [gd, adam]}\noptimizer: {steps: 3}", "sweep optimizer.name"),
        ("sweep: {center.x: [1]}\ncenter: 2", "write it as a mapping"),
        ("sweep: {degree: [1, 5], sampling.n: [9, 4]}", "(in the cell degree=5, sampling.n=4)"),
    ],
    ids=short,
)
def test_a_refusal_gives_the_file_the_line_and_the_cause(line, says):
    message = refusal(BASE + line + "\n")
    assert message.startswith("case.yaml:3: ")
    assert says in message


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("# nothing\n", "the config is empty"),
        ("- 1", "must be a mapping"),
        ("degree: 2", "target: missing"),
        ("target: x", "degree: missing"),
        ("target: x\ndegree: 101", "limit of 100"),
        ("target: x\ndegree: auto", "auto needs a data file"),
        ("target: x\ndegree: 0\nterms: odd", "no term is left"),
        ("target: x*y*z\ndegree: 30\nsampling: {variables: [x, y, z]}", "5,456 terms; the limit is 2,000"),
        ("target: exp(rte*x)\nparameters: {rate: 2}", "did you mean rate?"),
        ("target: x.__class__", "case.yaml:1: target: "),
        (b"target: x\n# caf\xe9 noir\n", "case.yaml:2: cannot be read as text"),
        ("#" * 2**21, "limit of 1 MB"),
        (ALIAS_BOMB, "limit of 1 MB"),
        (BASE + PARAMETER_BOMB, "limit of 10,000 characters"),
        (BASE + PARAMETER_CHAIN, "limit of 40"),
        ({"target": abs}, "only the `target` of `run` may be a callable"),
        ({"sweep": {"seed": range(10**12)}}, "limit of 1 MB"),
    ],
    ids=short,
)
def test_refusals_of_a_whole_config(source, says):
    assert says in refusal(source)


@pytest.mark.parametrize(
    ("pair", "start"),
    [
        ("degree", "--set: expected KEY=VALUE"),
        ("degre=2", "--set: degre: unknown key; did you mean degree?"),
        ("sampling={n: -1}", "--set: sampling.n: must be 1 or more"),
        ("terms=[1, 2", "--set terms: not valid YAML"),
        ("parameters.k=2", "--set: parameters.k: no expression uses k"),
    ],
)
def test_a_bad_override_names_its_option(pair, start):
    assert refusal(BASE, pair).startswith(start)


def test_a_flag_names_itself():
    with pytest.raises(InputError, match="^--degree: "):
        load_experiment(BASE.encode(), [("degree", 999)])


def test_damaged_text_gives_an_experiment_or_one_printable_line():
    rng = random.Random(0)
    pieces = [b"", b"\xff", b"\0", *(text.encode() for text in [*"[]{}:,\n\t\"'%|?", "- ", "*a", "&a ", "<<: ", "!"])]
    for _ in range(1500):
        text = bytearray(starter_text().encode())
        for _ in range(3):
            place = rng.randrange(len(text))
            text[place : place + rng.randrange(3)] = rng.choice(pieces)
        try:
            assert load_experiment(bytes(text)).cells
        except InputError as error:
            assert str(error).startswith("<stdin>") and str(error).isprintable()
