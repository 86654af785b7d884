"""Jinja and Python's printing, against transformers."""

import json

from conversation_files import (
    VLM,
    assert_refusals,
    save_decoder,
    trained_tokenizer,
    turns,
    wrapped,
    write_records,
)

DATA = {
    "z": [1, 2.0, -0.0, 1e-7, 1e-4, 1e15, 1e16, 6.02e23, 0.1, 2**64 - 1, True, None],
    "a": "é猫😀 'one' \"two\" \\ <b> & \n\t\x01\x7f\xa0\u2028",
    "M": {
        "items": {},
        "it's": [],
        "b": [{"n": 2, "s": "b"}, {"n": 1, "s": "C"}, {"n": 3, "s": "a"}],
    },
}
EXPRESSIONS = r"""
d, d | string | length, (1,), (), d.nothing, [d.nothing]
d | tojson
d | tojson(indent=2, sort_keys=true)
d | tojson(ensure_ascii=true, separators=(',', ':')), d.M | tojson(indent='\t')
d | items | list, d.keys() | list, d.M.values() | list, d | dictsort, d.get('x'), d.get('x', 3)
d.M.items is mapping, d.M['items'] is mapping, d['items'] is defined, d.M.b.0.n, d.M.b[-1]['s']
dict(d.M, b=1, c=2), {'b': 1, 2: 3, 'b': 4}, {1: 2} | tojson, {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
d.M.b | sort(attribute='s') | map(attribute='n') | list, d.M.b | map(attribute='x', default=0) | list
d.M.b | selectattr('n', 'gt', 1) | join('+', attribute='s'), d.M.b | rejectattr('n', 'odd') | list
['b', 'B', 'a'] | unique | map('upper') | list, [0, 1, ''] | select | list, [3, 1] | min, [1, 3] | max
[1, 2] | reject('in', [2]) | list, [1, 2] | reverse | list, 'ab' | reverse, [] | first, 'é猫' | last
'yes' if [] | select else 'no', none | selectattr('a') | list, [2, 3, 1] | sort(reverse=true)
'a,b,,c'.split(','), 'a,b,c'.split(',', 1), 'aaa'.rsplit('aa', 1), ' a \n b  c '.split()
' a b  c '.split(none, 1), 'a\r\nb\n\nc\n'.splitlines(), '-'.join(['a', 'b']), 'aXaXa'.replace('X', 'é', 1)
'é猫é'.find('猫'), 'é猫é'.rfind('é'), 'a'.find('b'), 'aaa'.count('aa'), ' \n'.isspace(), ''.isspace()
'ab'.startswith(('x', 'a')), 'ab'.endswith('a'), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
'\n a\x1f\u3000'.strip(), 'xxaxx'.lstrip('x'), 'éaè'.rstrip('èa'), 5 | trim, 'ÉA' | lower, 'a b' | title
'é猫abc'[1:3], 'é猫abc'[::-2], 'é猫'[-1], 'abc'[5:], [1, 2, 3][-2:], [1, 2, 3][::-1], 'abc'[7]
'a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', first=true, blank=true), '\u00e9\x41'
'<i>' | safe + d.a + '&', d.a + 'x' | safe | trim, '<' | safe ~ '<'
'12' | int, '1.9' | int, 'x' | int(7), 2.7 | int, '2' | float, -3 | abs, 1.5e3, 2 * 'ab', [0] * 2
7 // 2, -7 // 2, 7 % -2, -7 % 2, 7 / 2, 1 + 2 * 3 - 0.5, true + 1, 1 < 2 < 2, 'a' <= 'b', 1 == 1.0
1 is number, 1.0 is integer, true is boolean, 1 is true, 6 is divisibleby 3, none is sameas none
'a' not in 'b', 'z' in d, not 1 in [1], 0 or 'x', 1 and [], x | default('d'), '' | default('d', true)
range(3) | list, range(5, 0, -2) | list, x | length, x | default
""".strip().splitlines()
STATEMENTS = [
    "{% macro f(a, b=a ~ '!') %}{{ a }}{{ b }}{% endmacro %}{{ f(1) ~ f(1, 2) ~ f(b=3, a=4) | trim }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(20) }}",
    "{% macro f() %}{{ v }}{{ i }}{% endmacro %}{% set v = 1 %}{% for i in [7] %}{{ f() }}{% endfor %}",
    (
        "{% macro f(s) %}{% set s.n = s.n + 1 %}{% endmacro %}{% set s = namespace({'n': 1}) %}"
        "{% set alias = s %}{{ f(s) }}{{ f(alias) }}{{ s.n }}"
    ),
    (
        "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}"
        "{% for j in 'ab' %}{{ j }}{% break %}{% endfor %}{{ i }}{{ loop.revindex }}{% endfor %}"
    ),
    "{% set v = 0 %}{% for i in [1, 2] %}{{ v }}{% set v = i %}{% endfor %}{{ v }}",
    (
        "{% for k, v in d.M.items() if v %}{{ k }}{{ loop.length }}{% else %}no{% endfor %}"
        "{% for k in d %}{{ k }}{{ loop.nextitem }}{% endfor %}{% for k in [] %}{% else %}none{% endfor %}"
    ),
    "{% set a, b = 1, 2 %}{% set t | trim %} {% set a = 5 %}{{ a }} {% endset %}{{ t }}{{ a }}{{ b }}",
    "{% filter upper | replace('A', '-') %}a{{ 'b' }}{% endfilter %}",
]
REFUSED = {
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "recurse too deeply",
    "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}": "too much work",
    "{% set s = namespace(a=[]) %}{% for i in range(50) %}{% set s.a = [s.a, s.a] %}{% endfor %}"
    "{{ s.a | tojson }}": "too much work",
    "{{ 'ab' * 999999999999 }}": "too much work",
    "{{ range(999999999999) }}": "over 100000 numbers",
    "{{ 9223372036854775807 + 1 }}": "too large",
    "{% set s = namespace() %}{% set s.s = s %}{{ s }}": "printing a namespace",
    "{% set d.a = 1 %}": "d is not a namespace",
    "{{ d.z.append(1) }}": "the method append is not supported",
    "{{ d | tojson(width=3) }}": "the argument width of tojson",
}


def save_cases(runtime, cases):
    """Each record chooses one of the cases, so that one launch runs them all."""
    branches = "".join(f"{{% elif case == {i} %}}{case}" for i, case in enumerate(cases))
    template = (
        "{% if case is undefined %}" + branches + "{% endif %}"
        "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
    )
    tokenizer = wrapped(trained_tokenizer("bytes"), template)
    save_decoder(runtime, tokenizer)
    variables = [{"case": i, "d": DATA} for i in range(len(cases))]
    records = [{"messages": turns("Q", "A"), "chat_template_kwargs": one} for one in variables]
    write_records(runtime, [*records, {"messages": turns("Q", "A")}])
    return tokenizer, variables


def test_templates_render_as_in_transformers(runtime):
    cases = [*(f"{{{{ {line} }}}}" for line in EXPRESSIONS), *STATEMENTS]
    tokenizer, variables = save_cases(runtime, cases)
    for case, given, sample in zip(cases, variables, runtime.prepare(*VLM)[:-1], strict=True):
        expected = tokenizer.apply_chat_template(turns("Q", "A"), **given)["input_ids"]
        assert tokenizer.decode(sample["input_ids"]) == tokenizer.decode(expected), case


def test_the_date_is_fixed(runtime):
    case = "{{ strftime_now is defined }} {{ strftime_now('%a %d %B %Y') | tojson }}"
    tokenizer, _ = save_cases(runtime, [case])
    text = tokenizer.decode(runtime.prepare(*VLM)[0]["input_ids"])
    assert text.startswith("False " + json.dumps("Fri 26 July 2024"))


def test_a_template_that_runs_away_or_is_not_supported_is_refused(runtime):
    save_cases(runtime, REFUSED)
    assert_refusals(runtime, REFUSED.values())
