"""The detectors of secrets.

- By their own format: `providers` (with `kingfisher`), `private_keys`, and `given`, the server's own.
- By what surrounds them in text: `assignments`, `logins`, `tables`, `nearby`.
- By their key, parent and siblings: `structure` with `stores` and `members`. To these `fragments`
  brings YAML and partial JSON.
- `names` and `values` judge for all of them, and `handouts` says what the host must still get.

No secret is ever sent anywhere to be validated.
"""
