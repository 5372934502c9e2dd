#include "postgres.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <time.h>
#include <unistd.h>

#include "storage/fd.h"

#include "base/compat.h"
#include "base/text.h"
#include "net/endpoint.h"
#include "net/google_key.h"
#include "net/json.h"
#include "net/remote.h"

#define MAX_KEY_FILE (64 * 1024)
#define UTF8_BOM "\xEF\xBB\xBF"
#define SCOPE "https://www.googleapis.com/auth/cloud-platform"
#define JWT_LIFETIME 3600

/* Google refuses a JWT from the future, so allow for a clock that runs a little fast. */
#define JWT_BACKDATING 10

pg_noreturn static void refuse(const char *origin, const char *detail);

static void
refuse(const char *origin, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid Google credentials in %s", origin), errdetail_internal("%s", detail),
			errhint("Use the whole JSON key file of a service account, unchanged."),
			errhidestmt(true));
}

static const char *
required(const json_t *file, const char *field, const char *origin)
{
	const char *value = net_json_string(file, field);

	if (value == NULL || value[0] == '\0')
		refuse(origin, psprintf("The field \"%s\" is missing.", field));
	return value;
}

/* Without this, OpenSSL would prompt at the postmaster's terminal. */
static int
no_password(char *buffer, int size, int writing, void *unused)
{
	return -1;
}

static void
free_private_key(void *key)
{
	EVP_PKEY_free(key);
}

static EVP_PKEY *
load_private_key(const char *pem, const char *origin)
{
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));
	BIO *input = BIO_new_mem_buf(pem, -1);
	EVP_PKEY *key = input != NULL ? PEM_read_bio_PrivateKey(input, NULL, no_password, NULL) : NULL;

	BIO_free(input);

	/* The queue is shared with the backend's own TLS connection. */
	ERR_clear_error();
	callback->func = free_private_key;
	callback->arg = key;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	if (key == NULL || EVP_PKEY_base_id(key) != EVP_PKEY_RSA)
		refuse(origin, "The field \"private_key\" is not an unencrypted RSA key in PEM form.");
	return key;
}

GoogleKey *
google_key_parse(const char *text, const char *origin)
{
	GoogleKey *key = palloc0(sizeof(GoogleKey));
	const json_t *file;
	const char *type;

	if (strncmp(text, "\xFF\xFE", 2) == 0)
		refuse(origin, "The text is UTF-16; save it as UTF-8.");
	if (strncmp(text, UTF8_BOM, strlen(UTF8_BOM)) == 0)
		text += strlen(UTF8_BOM);
	file = net_json_parse(text, strlen(text));
	if (file == NULL)
		refuse(origin, "The text is not a JSON object.");

	type = required(file, "type", origin);
	if (strcmp(type, "service_account") == 0)
	{
		key->client_email = required(file, "client_email", origin);
		key->private_key_id = net_json_string(file, "private_key_id");
		key->private_key = load_private_key(required(file, "private_key", origin), origin);
		key->token_uri = net_json_string(file, "token_uri");
	}
	else if (strcmp(type, "authorized_user") == 0)
	{
		key->client_id = required(file, "client_id", origin);
		key->client_secret = required(file, "client_secret", origin);
		key->refresh_token = required(file, "refresh_token", origin);
	}
	else
		refuse(origin, psprintf("The type \"%s\" is not supported, only \"service_account\" and "
								"\"authorized_user\".",
								remote_cstring(type)));
	if (key->token_uri == NULL)
		key->token_uri = GOOGLE_TOKEN_URI;
	key->quota_project = net_json_string(file, "quota_project_id");
	return key;
}

GoogleKey *
google_key_read(const char *path)
{
	const char *origin = psprintf("file \"%s\"", path);
	char *text = palloc(MAX_KEY_FILE + 1);

	/* Opening a named pipe would otherwise wait beyond the reach of a cancel. */
	int file = OpenTransientFile(path, O_RDONLY | O_NONBLOCK);
	ssize_t size = file >= 0 ? read(file, text, MAX_KEY_FILE + 1) : -1;

	if (size < 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read key file \"%s\": %m", path),
				errhint("The file must be on the database server, and readable by PostgreSQL's "
						"operating system user."));
	CloseTransientFile(file);
	if (size > MAX_KEY_FILE)
		refuse(origin, "The file is too large to be a key.");
	text[size] = '\0';
	return google_key_parse(text, origin);
}

static char *
base64url(const void *data, size_t size)
{
	char *text = text_base64(data, size);

	text[strcspn(text, "=")] = '\0';
	for (char *c = text; (c = strpbrk(c, "+/")) != NULL;)
		*c = *c == '+' ? '-' : '_';
	return text;
}

static char *
encode_part(json_t *value)
{
	const char *text = net_json_dump(net_json_own(value));

	return base64url(text, strlen(text));
}

static char *
sign(EVP_PKEY *key, const char *text)
{
	size_t size = EVP_PKEY_size(key);
	unsigned char *signature = palloc(size);
	EVP_MD_CTX *digest = EVP_MD_CTX_new();
	bool done = digest != NULL && EVP_DigestSignInit(digest, NULL, EVP_sha256(), NULL, key) == 1 &&
				EVP_DigestSign(digest, signature, &size, (const uint8 *) text, strlen(text)) == 1;

	EVP_MD_CTX_free(digest);
	ERR_clear_error();
	if (!done)
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("could not sign with the service account's private key"));
	return base64url(signature, size);
}

/* The audience is Google's token URI wherever the request goes, as in Google's own libraries. */
static char *
signed_jwt(const GoogleKey *key)
{
	json_int_t issued = time(NULL) - JWT_BACKDATING;
	char *header = encode_part(
		json_pack("{ss ss ss*}", "alg", "RS256", "typ", "JWT", "kid", key->private_key_id));
	char *claims =
		encode_part(json_pack("{ss ss ss sI sI}", "iss", key->client_email, "scope", SCOPE, "aud",
							  GOOGLE_TOKEN_URI, "iat", issued, "exp", issued + JWT_LIFETIME));
	char *content = psprintf("%s.%s", header, claims);
	char *signature = sign(key->private_key, content);

	remote_hide(signature);
	return psprintf("%s.%s", content, signature);
}

static char *
escape_secret(const char *secret)
{
	char *escaped = endpoint_escape(secret);

	remote_hide(secret);
	remote_hide(escaped);
	return escaped;
}

char *
google_key_grant(const GoogleKey *key)
{
	if (key->private_key != NULL)
		return psprintf("grant_type=%s&assertion=%s",
						endpoint_escape("urn:ietf:params:oauth:grant-type:jwt-bearer"),
						signed_jwt(key));
	return psprintf("grant_type=refresh_token&client_id=%s&client_secret=%s&refresh_token=%s",
					endpoint_escape(key->client_id), escape_secret(key->client_secret),
					escape_secret(key->refresh_token));
}
