#include "postgres.h"

#include "base/text.h"
#include "net/json.h"
#include "net/oauth.h"
#include "net/remote.h"

HttpRequest
oauth_request(const char *service, const char *form, bool early)
{
	return (HttpRequest){
		.service = service,
		.method = "POST",
		.content_type = "application/x-www-form-urlencoded",
		.body = form,
		.body_size = strlen(form),
		.max_reply = OAUTH_MAX_REPLY,
		.is_transient = oauth_is_transient,
		.once = early,
	};
}

char *
oauth_escape_secret(const char *secret)
{
	char *escaped = endpoint_escape(secret);

	remote_hide(secret);
	remote_hide(escaped);
	return escaped;
}

char *
oauth_basic_header(const char *client_id, const char *secret)
{
	const char *pair = psprintf("%s:%s", client_id, secret);
	const char *encoded = text_base64(pair, strlen(pair));

	remote_hide(secret);
	remote_hide(encoded);
	return endpoint_header("authorization", psprintf("Basic %s", encoded));
}

bool
oauth_is_transient(const HttpReply *reply)
{
	static const char *const passing[] = {"internal_failure", "server_error",
										  "temporarily_unavailable"};
	const char *code = net_json_string(net_json_parse(reply->body, reply->size), "error");

	for (size_t i = 0; code != NULL && i < lengthof(passing); i++)
	{
		if (strcmp(code, passing[i]) == 0)
			return true;
	}
	return http_status_is_transient(reply);
}

bool
oauth_read_token(const HttpReply *reply, Token *token)
{
	const json_t *body = net_json_parse(reply->body, reply->size);
	double seconds = json_number_value(json_object_get(body, "expires_in"));

	token->value = net_json_string(body, "access_token");
	token->lifetime =
		(int64) (1000 * (seconds > 0 ? Min(seconds, OAUTH_MAX_LIFETIME) : OAUTH_MAX_LIFETIME));
	return token->value != NULL && token->value[0] != '\0';
}

/* Google's front ends answer with an object for "error". */
OAuthRefusal
oauth_refusal(const char *issuer, const HttpReply *reply)
{
	const json_t *body = net_json_parse(reply->body, reply->size);
	const json_t *error = json_object_get(body, "error");
	OAuthRefusal refusal = {
		.sqlstate = oauth_is_transient(reply) ? ERRCODE_CONNECTION_FAILURE
											  : ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION,
		.code = remote_cstring(json_is_object(error) ? net_json_string(error, "status")
													 : json_string_value(error)),
		.reason =
			remote_cstring(json_is_object(error) ? net_json_string(error, "message")
												 : net_json_string(body, "error_description")),
	};

	refusal.detail =
		psprintf("The %s answered HTTP %d%s", issuer, reply->status,
				 *refusal.code != '\0' ? psprintf(", %s: %s", refusal.code, refusal.reason) : ".");
	return refusal;
}
