"""The curves of the study: (formula, low, high). The split was fixed before any tuning."""

TUNING = [
    ("exp(-x)*sin(3*x)", 0, 2),
    ("1/(1+25*x**2)", -1, 1),
    ("log(1+x)", 0, 4),
    ("sqrt(x)", 0.25, 4),
    ("exp(-x**2)", -1, 3),
    ("1/(1+exp(-4*x))", -1, 2),
    ("(1+x/0.71)**-2", 0, 1),
    ("exp(x)", -1, 1),
    ("sin(2*x)+x/2", 0, 6),
    ("x**3-x", -1, 1.5),
    ("tan(x)", 0, 1.3),
    ("x*exp(-2*x)", 0, 3),
]

HELD_OUT = [
    ("cos(5*x)/(1+x)", 0, 2),
    ("1/(1+4*x**2)", -1, 2),
    ("log(x)", 0.5, 3),
    ("sqrt(1+x**2)", -2, 3),
    ("exp(-8*(x-0.3)**2)", -1, 1),
    ("tanh(2*x)", -1.5, 1.5),
    ("(1+x/18.27)**-2", 0, 10),
    ("atan(3*x)", 0, 2),
    ("sin(x**2)", 0, 3),
    ("(1-exp(1-x))**2", 0.5, 4),
    ("exp(sin(2*x))", 0, 3),
    ("x/(0.5+x)", 0, 3),
]

POLYNOMIALS = {
    "tuning": [("2+0*x", 0, 1), ("1+x", 0, 9), ("1+x-0.3*x**2", 0, 2), ("x**3-2*x**2+x", -1, 2)],
    "held out": [("0*x-5", -1, 3), ("3-0.2*x", -1, 1), ("x**2/2+x", -2, 1), ("1-x+x**3/4", 0, 3)],
}

SURFACES = {
    "tuning": ["exp(x/2+y/3-z/4)", "sin(x+y)*cos(z)+x", "1/(2+x*x+y*y/2+z/2)", "log(3+x-y/2)+z*z*x", "sin(3*x)+y+z*y"],
    "held out": [
        "sqrt(4+x+y*y-z)",
        "exp(-x*x-y*y/2+z/3)",
        "tanh(x-y/2+z/2+0.3)",
        "cos(2*x*y)+exp(z+x)",
        "x*y+exp(y)-z",
    ],
}
"""On [-1, 1] in each variable; z is 0 where there are two."""
