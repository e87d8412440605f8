"""Model-labelled texts for masking: credentials where they occur, and ordinary notes that must stay as typed.

The credentials are invented, and put together here so that no scanner takes them for real.
"""

from typing import NamedTuple

BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
HEX = "0f3a9c7e" * 4
PASSWORD = "Fake9" + "Passw0rd"
PEM_LINE = "MIIE" + "vQ7+Zk/3xT" * 6
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))


class Leak(NamedTuple):
    text: str
    secret: str

    def shows_in(self, stored):
        """Whether any six characters in a row of the secret are left."""
        return any(self.secret[start : start + 6] in stored for start in range(max(1, len(self.secret) - 5)))


def leaks(secret, *forms):
    return [Leak(form.replace("§", secret), secret) for form in forms]


PREFIXES = "sk-ant-api03- sk-proj- ghp_ github_pat_ sk_live_ whsec_ xoxb-12- glpat- AIza npm_ hf_ ya29.".split()
KEYS = [*(prefix + BODY for prefix in PREFIXES), "AKIA" + "Q7W3" * 4, f"eyJhbGciOiJI.eyJzdWIiOiIx.{BODY}"]
KEY_SURROUNDINGS = [
    "Rotated it to §.",
    "新的是§，已配置",
    r'output was "ok\n§\n"',
    "\x1b[1;32m§\x1b[0m",
    r"\u001b[0m§\u001b[0m",
    "col\t§\tcol",
    "<value>§</value>",
    "next=%2Fcb%3Fk%3D§",
]

# Masked whatever the flags.
CERTAIN = [
    *(leak for key in KEYS for leak in leaks(key, *KEY_SURROUNDINGS)),
    *leaks("CanaryC9CanaryC9", f"use sk-sp-{BODY}.§ for it"),
    *leaks(BODY, "https://hooks.slack" + ".com/services/T01/B02/§", "https://store.example/a?sv=2024&sig=§%2Bx%3D"),
    *leaks(
        PASSWORD,
        "postgres://app:§@db/shop",
        "redis://:a/§@db",
        "amqp://app:p@§@mq:5672",
        '{"dsn":"mysql://root:§@db:3306/x"}',
    ),
    *leaks(
        PEM_LINE,
        f"{BEGIN}\n§\n§\nvQ7+Zk/3==\n{END}",
        rf'"private_key": "{BEGIN}\n§\n§\n{END}\n"',
        f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{HEX}\n\n§\n§\n{END}",
        f"{BEGIN} § § {END}",
        f"     1\t{BEGIN}\n     2\t§\n     3\t§",
        f'"{BEGIN}\\n" +\n  "§\\n" +\n  "§\\n"',
    ),
    *leaks(
        "Canary",
        "a <private>one <private>two</private> §</private> b",
        "a <private >§</private > b",
        "a < PRIVATE>§</ Private> b",
        'a <private reason="health">§</private> b',
        "a <private>never closed\n§",
        "a <private>one <private>two</private> §",
        "a <private> tags of §</private> b",
        "Use `<private>` tags: <private>§</private>",
    ),
]

# Masked for their names.
GUESSED = [
    *leaks(
        PASSWORD,
        "password:\t§",
        'password: str = "§"',
        'var password string = "§"',
        'password := "§"',
        'os.environ["DB_PASSWORD"] = "§"',
        "<password>§</password>",
        '<add key="SmtpPassword" value="§"/>',
        "- name: DB_PASSWORD\n  value: §",
        r"{\"password\":\"§\"}",
        r'{"password": "a\"b §"}',
        "\x1b[36mpassword\x1b[0m=\x1b[32m§\x1b[0m",
        "数据库密码：§，请勿外传",
        "设置password=§然后重启",
        "Server=db;Uid=sa;Pwd=§;Encrypt=true",
        "**Password:** `§`",
        "'secret' => '§'",
        "DB_PASS = §",
        "mysql --password §",
        "curl -u admin:§ https://example.com",
        "The staging password is §.",
        "Password for staging: §",
        "| password | § |",
        "CREATE USER app WITH PASSWORD '§';",
        "define('DB_PASSWORD', '§');",
        "machine api.example.com login me password §",
        "mysql -uroot -p§ shop",
        "sshpass -p § ssh box",
        "docker login -u ci -p § registry.example.com",
        "redis-cli -a § ping",
        "数据库的密码是§",
    ),
    *leaks("correct horse battery", 'password = "§"', "passphrase: '§'"),
    *leaks("letmein", "POSTGRES_PASSWORD=§", "login with password=§"),
    *leaks("hunter2", "password: §"),
    *leaks("!x9#Lq$v(2", "password: §", "SECRET_KEY = 'django-insecure-§'"),
    *leaks(
        HEX,
        "API_KEY=§",
        "X-Api-Key: §",
        "API key: §",
        "GET /feed?access_token=§&page=2",
        'const apiKey: string = "§";',
        "SECRET_KEY_BASE=§",
        "//registry.example.com/:_authToken=§",
        "deploy --token §",
        "Authorization: token §",
    ),
    *leaks(BODY, "STRIPE_KEY=§", "the token is §", 'setApiKey("§")', "Cookie: session=§", "/api?key=§"),
    *leaks(BODY, "Authorization: Bearer §", '{"Authorization": "Basic §"}', "aws_secret_access_key = /§+x"),
    *leaks(BODY, "aws configure set aws_secret_access_key §/x+Z", "Cookie: theme=dark; PHPSESSID=§"),
]

ORDINARY = [
    "Refresh token: 30days",
    "Pass token=self.token to the client",
    "Design token: color-blue-500",
    'Read api_key=os.environ["KEY"] at start',
    "Wrap secrets in `<private>` tags. Run the migration first.",
    "Text in <private> tags is dropped. Run the migration first.",
    "A span runs from `<private>` to `</private>`, and may nest.",
    "Run ssh -i <private key path> to get in.",
    f"The loader rejects files that open with {BEGIN} (PKCS1).\nDecision: rotate on 3 March.",
    f"A key lies between {BEGIN} and {END}; see 9fceb02d0ae598e95dc970b74767f19372d61af8.",
    "max_tokens=4096, max_token=4096, token=None",
    "secret: 2026-06-10 is when it was rotated",
    "token: expired",
    "TOKEN=$TOKEN and PASSWORD=${DB_PASSWORD}",
    "password: ${{ secrets.DB_PASSWORD }}",
    "connect(user=user, password=password)",
    "connect(password=db_password, secret=clientSecret)",
    "token = base64.b64encode(raw)",
    "secret=get_secret(name) is cached",
    'password = getpass("Password: ") or "none"',
    "password: str = Field(min_length=8)",
    "Password: 12+ characters, one digit",
    "The password is argon2id-hashed",
    "password: required",
    "API key: see the vault",
    "api_key: OPENAI_API_KEY",
    'api_key="your-key-here"',
    "private_key: ~/.ssh/id_ed25519",
    "secret: /run/secrets/db1",
    "SyntaxError: Unexpected token: 'export'",
    "Usage: login <password> then <token>",
    "Cache key: user-123-v2",
    "first pass: 120ms, second pass: 80ms",
    "PWD=/srv/app2 in cron",
    "Authorization: Bearer <token>",
    "Use Bearer authentication, not Basic; the bearer of news",
    "curl -u user:$PASS https://example.com",
    "docker login --password-stdin",
    "postgres://user:password@localhost/db",
    "postgres://app:${DB_PASS}@db/shop",
    "https://host:8080/a@b and http://localhost:3000?email=bob@example.com",
    "git+ssh://git@example.com:org/repo.git@v1",
    "docker://alpine:3.18@sha256:0f3a9c7e",
    "task-runner-for-the-nightly-build-2 and sk-learn-compatible-estimators-v2",
    "Keys start with sk-ant- or ghp_; npm_config_registry is no key",
    "Order 123e4567-e89b-12d3-a456-426614174000",
    "密码：至少8位",
    "password: z.string().min(8)",
    "password: 'Password must be 8 characters'",
    "The password is stored in 1Password",
    "Secret: HS256 needs 32 bytes",
    "second_pass=enabled in the encoder",
]
