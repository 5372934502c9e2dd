#include "postgres.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <time.h>

#include "miscadmin.h"

#include "base/text.h"
#include "net/endpoint.h"
#include "net/google_file.h"
#include "net/google_impersonation.h"
#include "net/google_key.h"
#include "net/oauth.h"
#include "net/remote.h"

#define JWT_LIFETIME 3600

/* Google refuses a JWT from the future, so allow for a clock that runs a little fast. */
#define JWT_BACKDATING 10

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
		google_file_refuse(origin,
						   "The field \"private_key\" is not an unencrypted RSA key in PEM form.");
	return key;
}

static GoogleKey *
key_of_file(const json_t *file, const char *origin)
{
	GoogleKey *key = palloc0(sizeof(GoogleKey));
	const char *type = google_file_field(file, "type", origin);
	bool impersonates = false;

	check_stack_depth();
	if (strcmp(type, "service_account") == 0)
	{
		key->client_email = google_file_field(file, "client_email", origin);
		key->private_key_id = net_json_string(file, "private_key_id");
		key->private_key = load_private_key(google_file_field(file, "private_key", origin), origin);
		key->token_uri = net_json_string(file, "token_uri");
	}
	else if (strcmp(type, "authorized_user") == 0)
	{
		key->client_id = google_file_field(file, "client_id", origin);
		key->client_secret = google_file_field(file, "client_secret", origin);
		key->refresh_token = google_file_field(file, "refresh_token", origin);
	}
	else if (strcmp(type, "external_account") == 0)
	{
		key->federation = google_federation_parse(file, origin);
		impersonates = net_json_member(file, GOOGLE_IMPERSONATION_URL) != NULL;
	}
	else if (strcmp(type, "impersonated_service_account") == 0)
	{
		const json_t *source = json_object_get(file, "source_credentials");

		if (!json_is_object(source))
			google_file_refuse(origin, "The field \"source_credentials\" is missing.");
		key = key_of_file(source, origin);
		impersonates = true;
	}
	else
		google_file_refuse_with_hint(
			origin, psprintf("The type \"%s\" is not supported.", remote_cstring(type)),
			"Use a file of type \"service_account\", \"authorized_user\", \"external_account\" or "
			"\"impersonated_service_account\".");

	if (key->token_uri == NULL)
		key->token_uri = GOOGLE_TOKEN_URI;
	if (impersonates)
		key->impersonations =
			lappend(key->impersonations, google_impersonation_of_file(file, origin));
	else
		key->quota_project = net_json_string(file, "quota_project_id");
	return key;
}

GoogleKey *
google_key_parse(const char *text, const char *origin)
{
	const char *json = google_file_text(text, origin);
	const json_t *file = net_json_parse(json, strlen(json));

	if (file == NULL)
		google_file_refuse(origin, "The text is not a JSON object.");
	return key_of_file(file, origin);
}

GoogleKey *
google_key_read(const char *path)
{
	const char *text = google_file_read(path);

	if (text == NULL)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read key file \"%s\": %m", path),
				errhint("The file must be on the database server, and readable by PostgreSQL's "
						"operating system user."));
	return google_key_parse(text, psprintf("file \"%s\"", path));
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
	char *claims = encode_part(json_pack("{ss ss ss sI sI}", "iss", key->client_email, "scope",
										 GOOGLE_SCOPE, "aud", GOOGLE_TOKEN_URI, "iat", issued,
										 "exp", issued + JWT_LIFETIME));
	char *content = psprintf("%s.%s", header, claims);
	char *signature = sign(key->private_key, content);

	remote_hide(signature);
	return psprintf("%s.%s", content, signature);
}

char *
google_key_grant(const GoogleKey *key)
{
	if (key->private_key != NULL)
		return psprintf("grant_type=%s&assertion=%s",
						endpoint_escape("urn:ietf:params:oauth:grant-type:jwt-bearer"),
						signed_jwt(key));
	return psprintf("grant_type=refresh_token&client_id=%s&client_secret=%s&refresh_token=%s",
					endpoint_escape(key->client_id), oauth_escape_secret(key->client_secret),
					oauth_escape_secret(key->refresh_token));
}
