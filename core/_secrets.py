"""Takes the credentials out of URLs: `user:password@`, and the query, which may hold a signature.

Each is replaced by a placeholder with a short digest, so that different URLs stay different. The
password is no part of the digest, because a short one could be guessed from it.
"""

import re

_PLACEHOLDER = "hidden-[0-9a-f]{12}"

# Outside the web, a name before "@" is an account or a repository, and "?" may belong to a glob.
# `END` stands for the characters that end a URL.
_SECRETS = (
    rf"(?P<before>https?://)(?!{_PLACEHOLDER}@)(?P<secret>[^/?#END]+)(?=@)",
    # A password may hold an unescaped "/", which a port's number does not.
    r"(?P<before>://)(?P<secret>[^/?#:@\[END]*:(?!\d*[/?])(?:[^/?#END]*|[^@END]*))(?=@)",
    rf"(?P<before>https?://[^?END]*\?)(?!{_PLACEHOLDER})(?P<secret>[^END]+)",
    r"(?P<before>://[^?END]*\?)(?P<secret>[\w.-]+=[^END]*)",
)


def without_secrets(url: str, end: str = r"\0") -> tuple[str, dict[str, str]]:
    """Returns a URL with placeholders, and the text that each stands for."""
    secrets = {}

    def hide(match: re.Match[str]) -> str:
        import hashlib  # It loads OpenSSL, which takes a while.

        before, secret = match["before"], match["secret"]
        host = re.split("[/?]", match.string[match.end() :])[0]
        named = secret if before.endswith("?") else secret.partition(":")[0] + host
        name = f"hidden-{hashlib.sha256(named.encode(errors='replace')).hexdigest()[:12]}"
        secrets[name] = secret
        return before + name

    if "://" in url and ("@" in url or "?" in url):
        for pattern in _SECRETS:
            url = re.sub(pattern.replace("END", end), hide, url, flags=re.IGNORECASE)
    return url, secrets


def redacted(text: str) -> str:
    """Returns a message without the credentials of any URL in it."""
    return without_secrets(text, r"\s'\"")[0]
