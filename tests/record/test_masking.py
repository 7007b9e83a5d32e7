import json
import random

import pytest

from byref.record import wire
from byref.record.masking import mask_record
from byref.values.credential_patterns import find, is_suspect
from byref.values.credentials import MASK, Masker, mask_text

# Put together here, so that scanners do not take this file for a leak.
BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
TOKENS = [
    *(prefix + BODY for prefix in ("sk-", "sk-ant-api03-", "sk-proj-", "xoxb-", "glpat-", "xai-", "AIza")),
    *(prefix + BODY for prefix in ("ghp_", "github_pat_", "hf_", "gsk_", "sk_live_", "service_", "ya29.")),
    "AKIA" + "IOSFODNN7EXAMPLE",
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
]
NAMES = [
    *("password", "Password", "db_password", "PGPASSWORD", "passwd", "passphrase", "api_key", "apiKey"),
    *("X-API-Key", "OPENAI_API_KEY", "client_secret", "secret", "access_token", "refreshToken", "token"),
    *("aws_secret_access_key", "private_key", "Authorization", "Cookie", "Set-Cookie", "credentials"),
    *("GITHUB_TOKEN", "DB_PASS", "pass", "password2", "password_confirmation", "SecretString", "api_keys"),
    *("SECRET_KEY_BASE", "passwords", "secret_value"),
]
SECRET = "hunter2-Zq9"


def mask(text):
    return Masker().mask(text)


def call(**fields):
    times = dict.fromkeys(("start_time", "end_time"), "2026-03-04T05:06:07.089Z")
    return (
        {"type": "tool_call", "run_id": "r", "tool_call_id": "c", "tool_name": "t", "status_code": 0}
        | times
        | fields
    )


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("frame", ["{}", "use {} here", "first\n{}\nlast", "é ({})", "x={}&y=1"])
def test_a_token_is_known_by_its_shape(token, frame):
    assert mask(frame.format(token)) == frame.format(MASK)
    nested = mask_record(call(result=json.dumps({"log": [frame.format(token)]})))
    assert json.loads(nested["result"]) == {"log": [frame.format(MASK)]}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "frame",
    [
        '{{"{}": "{}", "n": 1}}',
        "{{'{}': '{}', 'n': 1}}",
        "{}={}",
        "first\r\n{}: {}\r\nlast",
        'connect({} = "{}", n=1)',
        "https://example.com/?{}={}&n=1",
        "tool --{} {} --verbose",
        'headers["{}"] = "{}"',
        "{}\t= {}",
        "- name: {}\n  value: {}\n- name: next",
        '{{"Name": "{}", "Value": "{}"}}',
        '{{"value": "{1}", "name": "{0}"}}',
        'cut off: {{\\"{}\\": \\"{}\\", ',
    ],
)
def test_a_secret_is_known_by_its_name(name, frame):
    masked = mask_record(call(args=frame.format(name, SECRET)))
    assert masked["args"] == frame.format(name, MASK)
    assert masked["args_masked"] is True


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://admin:{}@db.example.com:5432/shop",
        "https://discord.com/api/webhooks/123/{}",
        "https://example.com/blob?X-Amz-Signature={}",
        "curl --user admin:{} localhost",
        "redis://:{}@localhost",
        "curl -H 'X-Thing: Bearer {}' localhost",
        "curl -u admin:{} localhost",
        "My password is {}, please log in.",
        "Here is my API key: {}",
        "<password>{}</password>",
        "Server=db;Uid=sa;Pwd={};Database=shop",
        "api_key: str = '{}'",
        "https://example.com/blob?sv=1&sig={}",
        "https://maps.example.com/api?key={}&zoom=1",
        "git clone https://{}@example.com/x.git",
        "https://hooks.slack.com/services/T000/B000/{}",
        "https://api.telegram.org/bot123456789:{}/getMe",
        "CREATE USER ann WITH PASSWORD '{}';",
        "Headers([('host', 'a'), ('Authorization', '{}')])",
        "[(b'x-api-key', b'{}')]",
        "mysql -u root -p{} shop",
        "Command '['mysqldump', '-uroot', '-p{}', 'shop']' returned non-zero exit status 1.",
        "Command '['deploy', '--token', '{}']' timed out after 5 seconds",
        "machine example.com login ann password {}",
        "machine example.com\n  login ann\n  password {}\n",
        "CREATE USER ann IDENTIFIED BY '{}';",
        "host=db port=5432 user=app password={} dbname=prod",
        "jdbc:postgresql://db/prod?user=app&password={}&ssl=true",
        'Traceback:\n  File "a.py", line 1\n    get("amqp://app:{}@mq/")\nOSError: no',
        "password\n  String should match pattern [type=mismatch, input_value={}, input_type=str]",
    ],
)
def test_secrets_in_their_usual_places(template):
    secret = "Zq9xw81LmN0pRs7Tu"
    assert mask_record(call(result=template.format(secret)))["result"] == template.format(MASK)
    assert mask_text(template.format(secret)) == template.format(MASK)


@pytest.mark.parametrize(
    "message",
    [
        "Invalid token: expected ')'",
        "password must have 8 characters",
        "Invalid password: must contain a digit",
        "password: too short (5 < 8)",
        "Invalid API key: expired",
        "Authorization: failed",
        "KeyError: 'password'",
        "login() missing 1 required positional argument: 'password'",
        "Unexpected token: 'foo_bar1' at line 3",
        'FATAL: password authentication failed for user "app"',
        '400: {"password": ["This field is required."], "token": "is not valid"}',
        '{"password": "must have 8 characters", "api_key": {"message": "was revoked"}}',
        "password\n  Field required [type=missing, input_value={'user': 'ann'}, input_type=dict]",
        "    token = lexer.next_token\n    print(lexer.next_token)",
        "Give user, password, and host.\nThen connect, wait, and retry.",
    ],
)
def test_an_error_about_a_secret_stays_readable(message):
    assert mask_text(message) == message


def test_an_error_loses_each_spelling_of_its_secret():
    message = "pa%40ss-9 and 'pa@ss-9' were refused for password='pa@ss-9', 'must' too"
    assert mask_text(message) == f"{MASK} and '{MASK}' were refused for password='{MASK}', 'must' too"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Authorization: Basic dXNlcjpwYXNz\nHost: a", f"Authorization: {MASK}\nHost: a"),
        ("sent Basic dXNlcjpwYXNzd29yZA== twice", f"sent Basic {MASK} twice"),
        ("Cookie: a=1; session=abc\nHost: a", f"Cookie: {MASK}\nHost: a"),
        ("user: bob\npassword: swordfish\nport: 1", f"user: bob\npassword: {MASK}\nport: 1"),
        ("{'auth': ('bob', 'swordfish'), 'n': 1}", f"{{'auth': {MASK}, 'n': 1}}"),
        ('cut: "credentials": {"pin": "7", "us', f'cut: "credentials": {MASK}'),
        ('[r1]\n[{"name": "API_KEY", "value": "abc"}]', f'[r1]\n[{{"name": "API_KEY", "value": "{MASK}"}}]'),
        (
            '{"a": 19.90, "b": 0.1234567890123456789, "c": 1e400, "d": NaN, "password": "x"}',
            f'{{"a": 19.90, "b": 0.1234567890123456789, "c": 1e400, "d": NaN, "password": "{MASK}"}}',
        ),
        ('{"secrets": {"db": "abc"}}', f'{{"secrets": "{MASK}"}}'),
        ("login(password='two words')", f"login(password='{MASK}')"),
        ("mysql://root:p@ss@db/shop", f"mysql://root:{MASK}@db/shop"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nMIIE\nabc=\n-----END RSA PRIVATE KEY-----\nrest",
            f"-----BEGIN RSA PRIVATE KEY-----{MASK}-----END RSA PRIVATE KEY-----\nrest",
        ),
    ],
)
def test_the_whole_secret_goes_and_no_more(text, expected):
    assert mask_record(call(result=text))["result"] == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"password": 1234, "n": 1}, {"password": MASK, "n": 1}),
        ({"password": 'a "quoted" \\ one'}, {"password": MASK}),
        ({"auth": ["bob", "swordfish"]}, {"auth": MASK}),
        ({"credentials": {"user": "bob", "pin": 7}}, {"credentials": MASK}),
        ([["Authorization", "abc"], ["Host", "a"]], [["Authorization", MASK], ["Host", "a"]]),
        ([{"name": "API_KEY", "value": "abc"}], [{"name": "API_KEY", "value": MASK}]),
        ({"body": json.dumps({"secret": "abc"})}, {"body": json.dumps({"secret": MASK})}),
    ],
)
def test_json_stays_json(value, expected):
    assert json.loads(mask_record(call(args=json.dumps(value)))["args"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens":100,"prompt_tokens":5,"token_count":3,"tokenizer":"gpt2","key":"user:42"}',
        '{"next_page_token": "CiAKGjBpNDd2Nmp2", "nextToken": "abc123def", "eos_token": "<|im_end|>"}',
        '{"token": "ETH", "author": "Ann", "auth": "none", "primary_key": "id", "has_password": "yes"}',
        '{"password": "", "secret": null, "api_key": "$`r1.key`", "token": "${GITHUB_TOKEN}"}',
        '{"properties": {"password": {"type": "string"}}, "required": ["password", "user"]}',
        "Forgot your password: click the link. The password is case-sensitive, and the secret is out.",
        "The bearer instruments are due. Basic Information follows. Basic authentication is off.",
        "Authorization: the manager has to approve it. I like this cookie: chocolate with nuts.",
        "task-management-system-overview-2024 and sk-learn-style-estimators-in-python",
        "service_account_name_for_the_cluster and hf_hub_download",
        "def login(password: str, token=None): api_key = os.environ['KEY']; f(password=password)",
        "http://localhost:8000/a@b and https://example.com:443?mail=a@b.c and ssh://git@example.com/x",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, id 123e4567-e89b-12d3-a456-426614174000",
        "if cookie == 0: input('Password: ')\nprint('token=' + repr(x)); secret: 'Bearer ${key}'",
        "SyntaxError: Unexpected token: '}'. PWD=/home/ann",
        '{"cookies": 12, "day_pass": 12.5, "api_keys": 3, "pwd": "/home/ann", "token": "東京", "pass": true}',
        '{"cookies": ["chocolate chip", "oatmeal"], "boarding_pass": "AB123", "prior_authorization": "yes"}',
        "WHERE password = ? OR password = %s OR password = $1 OR api_key = :key",
        "Basic input/output system, Basic Python3Tutorial and service_CustomerAccountManagerImpl",
        "The token is 24-hour valid, and the cookie is 100% vegan. docker run --user root:root image",
        "columns = ('password', 'email'); https://example.com/?key=user-profile-settings-2024",
    ],
)
def test_ordinary_text_stays_as_it_is(text):
    record = call(args=text, result=text)
    assert mask_record(record) == record


def test_a_secret_that_an_error_repeats_goes_too():
    masked = mask_record(call(status_message=f"{SECRET} was refused", args=json.dumps({"password": SECRET})))
    assert masked["status_message"] == f"{MASK} was refused"


@pytest.mark.parametrize("secret", [SECRET, 'a"b\\c-1é'])
def test_a_later_record_is_searched_for_a_known_secret(secret):
    masker = Masker()
    mask_record(call(args=json.dumps({"password": secret})), masker)
    assert mask_record(call(result=f"tried {secret}"), masker)["result"] == f"tried {MASK}"


def test_ids_and_tool_definitions_keep_their_meaning():
    definitions = '[{"name": "login", "parameters": {"properties": {"password": {"$ref": "#/a"}}}}]'
    record = call(run_id=TOKENS[0], tool_definitions=definitions, metadata={"api_key": "abc", "env": "prod"})
    assert mask_record(record) == record | {"metadata": {"api_key": MASK, "env": "prod"}}


def test_the_quick_look_at_a_record_misses_nothing_that_the_patterns_find():
    starts = [*NAMES, *TOKENS, "Bearer ", "Basic YW5uOnR1bGlw", "x://", " -u ", "?sig=", "&key=", "mysql -p"]
    starts += ["identified by '", "-----BEGIN PRIVATE KEY-----", "pwd", "auth"]
    others = [*"\"'\\:=,;|.`>{}[] \t\n@é", " is ", "\\n", '") ', "ann", BODY]
    rng, suspects = random.Random(11), 0
    for _ in range(10_000):
        text = "".join([rng.choice(others), rng.choice(starts), *rng.choices(others, k=rng.randint(0, 4))])
        if (found := find(text)).by_shape or found.names:
            suspects += 1
            assert is_suspect(text.encode("ascii", "replace")), text
    assert suspects > 3000


def test_no_surrounding_text_hides_a_secret():
    pieces = [*NAMES[:9], *TOKENS[:3], *"\"'\\:=,{}[] \n&@é\ud800", "Bearer ", "://", " is ", "abc1", MASK]
    rng = random.Random(7)
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 12)))
        assert TOKENS[0] not in mask(f"{text} {TOKENS[0]}")
        masked = wire.check(mask_record(call(args=json.dumps({"text": text, "password": SECRET}))))
        assert json.loads(masked["args"])["password"] == MASK


@pytest.mark.parametrize(
    "piece", ["sk-", "eyJ", "password=", 'token:"', "://a:", "Basic ", "bearer ", "key ", "\\"]
)
def test_a_token_is_found_after_a_long_run_of_near_misses(piece):
    text = piece * (200_000 // len(piece)) + " \n " + TOKENS[0]
    assert TOKENS[0] not in mask(text)
