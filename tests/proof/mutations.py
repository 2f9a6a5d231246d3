"""Puts a switch on each guard of a module as it is imported, so that one process can try every mutant."""

import ast
import re
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parents[2] / "src" / "webhook_inbox"
# Rules that are neither a guard nor a condition: an expression, and one that lacks the rule.
EXPRESSIONS = {
    "aws/dynamodb/table.py": {"_FIRST_ID_STAYS": "'id = :id'"},
    "aws/secrets_manager.py": {"['INBOXPENDING']": "['AWSCURRENT']"},
    "model/debounce.py": {"min": "max", "sorted(members)": "members"},
    "model/rates.py": {"max(earliest_start(rate, interval), not_before)": "not_before"},
    "processor/attempt.py": {"claimed is not None": "True"},
    "processor/leasing.py": {"self._token in lease.holders": "True"},
    "senders/verify/algorithms.py": {"same(expected, signature)": "True"},
    "senders/verify/chains.py": {"verifier.verify(chain[0], chain[1:]).chain": "chain", "fnmatchcase(*pair)": "True"},
    "senders/verify/public_keys.py": {
        "key.verify(signature, ed25519_input(algorithm, message))": "None",
        "key.verify(signature, message, ec.ECDSA(hashes.SHA256()))": "None",
        "key.verify(signature, message, padding.PKCS1v15(), rsa_hash(algorithm))": "None",
    },
    "senders/verify/jwt.py": {"_JWS.decode(token, key, algorithms=[_name(algorithm)])": "True"},
    "senders/verify/verification.py": {
        "_check_item(item, keys, now, certificates)": "None",
        "_check_signature(replace(item, key=key), now, certificates)": "None",
        "_check_time(reader, now)": "None",
        "_check_lifetime(token.claims, now)": "None",
    },
}
_CLAUSE = re.compile(r"(?:NOT )?(?:\w+\([^()]*\)|[#\w]+(?= [<=>]))(?: [<=>]+ :\w+)?")
# The clause stays, since DynamoDB refuses a request that has a value which it does not use.
_FORCED = {
    True: "({} OR attribute_exists(pk) OR attribute_not_exists(pk))",
    False: "({} AND attribute_exists(pk) AND attribute_not_exists(pk))",
}


class Mutant(NamedTuple):
    file: str
    line: int
    function: str
    change: str

    def __str__(self):
        return f"{self.file}:{self.line}: {self.change}"


class Switches:
    """What the changed code calls."""

    def __init__(self):
        self.all, self.on = [], set()
        self.reached = set()
        """The mutants that would have made a difference, had they been on."""
        self.conditions_built = set()

    def guard(self, number, value, forced):
        """The clause is evaluated either way, since it may assign a name."""
        return forced if bool(value) != forced and self._is_on(self.all[number]) else value

    def choice(self, number):
        return self._is_on(self.all[number])

    def condition(self, number, expression):
        """Its clauses are known only once it is built. Each then gives two mutants."""
        self.conditions_built.add(site := self.all[number])

        def switch(clause):
            for value, forced in _FORCED.items():
                if self._is_on(site._replace(change=f"{clause[0]} -> {value}, in {expression}")):
                    return forced.format(clause[0])
            return clause[0]

        return _CLAUSE.sub(switch, expression)

    def _is_on(self, mutant):
        self.reached.add(mutant)
        return mutant in self.on


class Mutator(ast.NodeTransformer):
    """Takes out each guard as a whole, and each of its clauses by itself."""

    def __init__(self, switches, file, text):
        self._switches, self._file, self._text, self._function = switches, file, text, None
        self.expressions_left = dict(EXPRESSIONS.get(file, {}))

    def visit(self, node):
        is_read = isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store)
        if is_read and (other := self.expressions_left.pop(ast.unparse(node), None)):
            chosen = self._call("choice", node, f"{ast.unparse(node)} -> {other}")
            return ast.copy_location(ast.IfExp(chosen, ast.parse(other, mode="eval").body, node), node)
        return super().visit(node)

    def visit_FunctionDef(self, node):
        outer, self._function = self._function, node.name
        self.generic_visit(node)
        self._function = outer
        return node

    def visit_If(self, node):
        self.generic_visit(node)
        node.test = self._whole(node.test, False)
        return node

    def visit_IfExp(self, node):
        gives_none = ast.unparse(node.orelse) == "None"
        self.generic_visit(node)
        node.test = self._whole(node.test, gives_none)
        return node

    def visit_comprehension(self, node):
        self.generic_visit(node)
        node.ifs = [self._whole(test, True) for test in node.ifs]
        return node

    def visit_BoolOp(self, node):
        """Outside a test, `a or b` only gives a default, and the `b` of `a and b` may be a result."""
        is_and, is_test = isinstance(node.op, ast.And), hasattr(node, "is_test") or any(map(_is_test, node.values))
        count = len(node.values) - (not is_test) if is_test or is_and else 0
        self.generic_visit(node)
        node.values[:count] = [self._guard(clause, is_and) for clause in node.values[:count]]
        return node

    def visit_keyword(self, node):
        self.generic_visit(node)
        node.value = self._if_condition(node.arg, node.value)
        return node

    def visit_Dict(self, node):
        self.generic_visit(node)
        names = (getattr(key, "value", None) for key in node.keys)
        node.values = list(map(self._if_condition, names, node.values))
        return node

    def _if_condition(self, name, value):
        return self._call("condition", value, "the condition", value) if name == "ConditionExpression" else value

    def _whole(self, test, forced):
        """There is no need where taking out all its clauses comes to the same."""
        is_covered = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == forced
        return test if is_covered else self._guard(test, forced)

    def _guard(self, clause, forced):
        if not self._function:  # It has run, at import, before any switch is on.
            return clause
        words = " ".join(ast.get_source_segment(self._text, clause).split())
        return self._call("guard", clause, f"{words} -> {forced}", clause, ast.Constant(forced))

    def _call(self, method, node, change, *arguments):
        self._switches.all.append(Mutant(self._file, node.lineno, self._function, change))
        function = ast.Attribute(ast.Name("_switches_", ast.Load()), method, ast.Load())
        return ast.copy_location(ast.Call(function, [ast.Constant(len(self._switches.all) - 1), *arguments], []), node)


def _is_test(node):
    return isinstance(node, ast.Compare | ast.UnaryOp)


def _mark_as_test(node):
    node.is_test = True
    for part in ast.iter_child_nodes(node) if isinstance(node, ast.BoolOp | ast.UnaryOp) else ():
        _mark_as_test(part)


def compiled(switches, file, text):
    tree, mutator = ast.parse(text), Mutator(switches, file, text)
    for node in ast.walk(tree):
        for test in [node.test] if isinstance(node, ast.If | ast.IfExp) else getattr(node, "ifs", ()):
            _mark_as_test(test)
    tree = ast.fix_missing_locations(mutator.visit(tree))
    assert not mutator.expressions_left, f"{file} no longer has {list(mutator.expressions_left)}"
    return compile(tree, str(PACKAGE / file), "exec")


class Importer:
    """For `sys.meta_path`. The files on disk stay as they are."""

    def __init__(self, switches, files):
        self._switches = switches
        self._code = {str(PACKAGE / file): compiled(switches, file, (PACKAGE / file).read_text()) for file in files}

    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin in self._code):
            return None
        spec.loader = self
        return spec

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module._switches_ = self._switches
        exec(self._code[module.__spec__.origin], vars(module))
