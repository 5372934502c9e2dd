#include "postgres.h"

#include <unistd.h>

#include "nodes/parsenodes.h"

#include "base/privilege.h"
#include "base/text.h"
#include "net/google_auth.h"
#include "net/google_impersonation.h"
#include "net/google_key.h"
#include "net/oauth.h"

#define METADATA_HOST "metadata.google.internal"
#define METADATA_PATH "/computeMetadata/v1/instance/service-accounts/default/token"
#define GCLOUD_FILE "application_default_credentials.json"

typedef enum AuthKind
{
	AUTH_KEY,
	AUTH_KEY_PATH,
	AUTH_APPLICATION_DEFAULT,
	AUTH_NONE
} AuthKind;

static const struct
{
	const char *name;
	const char *option; /* the one that it needs, or NULL */
} kinds[] = {
	[AUTH_KEY] = {"service_account_key", "json"},
	[AUTH_KEY_PATH] = {"service_account_key_path", "path"},
	[AUTH_APPLICATION_DEFAULT] = {"application_default", NULL},
	[AUTH_NONE] = {"none", NULL},
};

static AuthKind
auth_kind(List *options)
{
	const char *auth = option_value(options, "auth");
	List *names = NIL;

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		if (auth != NULL && pg_strcasecmp(text_trim(auth), kinds[i].name) == 0)
			return (AuthKind) i;
		names = lappend(names, pstrdup(kinds[i].name));
	}

	/* The value is not shown: it may be a key in the wrong place. */
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			auth == NULL ? errmsg("user mapping has no option \"auth\"")
						 : errmsg("invalid value for option \"auth\""),
			errhint("Set it to %s.", text_quote_list(names, "or")), errhidestmt(true));
}

static const char *
needed_option(List *options, AuthKind kind)
{
	const char *value = option_value(options, kinds[kind].option);

	if (value == NULL || value[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("auth '%s' needs option \"%s\"", kinds[kind].name, kinds[kind].option),
				errhidestmt(true));
	return value;
}

static GoogleKey *
inline_key(List *options)
{
	return google_key_parse(text_to_utf8(needed_option(options, AUTH_KEY)), "option \"json\"");
}

static void
check_option_names(List *options, AuthKind kind)
{
	List *allowed = list_make1("auth");
	ListCell *cell;

	if (kinds[kind].option != NULL)
		allowed = lappend(allowed, pstrdup(kinds[kind].option));
	if (kind != AUTH_NONE)
		allowed = list_concat(allowed, list_make2("quota_project_id", GOOGLE_IMPERSONATION_OPTION));
	foreach(cell, options)
	{
		const char *name = lfirst_node(DefElem, cell)->defname;
		bool known = false;

		for (int i = 0; i < list_length(allowed); i++)
			known |= strcmp(name, list_nth(allowed, i)) == 0;
		if (!known)
			ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
					errmsg("invalid option \"%s\" for auth '%s'", name, kinds[kind].name),
					errhint_nearest(name, allowed, "options"), errhidestmt(true));
	}
}

static void
check_inline_key(List *options)
{
	const GoogleKey *key = inline_key(options);
	ListCell *cell;
	char *path;

	if (key->federation != NULL)
		google_federation_require_rights(key->federation);
	foreach(cell, key->impersonations)
		google_impersonation_require_rights(lfirst(cell));
	if (strcmp(key->token_uri, GOOGLE_TOKEN_URI) == 0)
		return;
	privilege_require(PRIVILEGE_ENDPOINTS, "use a key with a \"token_uri\" of its own");
	endpoint_parse_with_path("token_uri", key->token_uri, NULL, &path);
}

/* Errors show the path, so it must not be a key given in its place. */
static void
check_key_path(List *options)
{
	const char *path = needed_option(options, AUTH_KEY_PATH);

	if (!is_absolute_path(path))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"path\" must be an absolute path"),
				errhint("To give the key itself, use auth 'service_account_key' with option "
						"\"json\"."),
				errhidestmt(true));
}

void
google_auth_validate(List *options)
{
	AuthKind kind = auth_kind(options);

	check_option_names(options, kind);
	if (kind == AUTH_KEY_PATH || kind == AUTH_APPLICATION_DEFAULT)
		privilege_require(PRIVILEGE_MACHINE_IDENTITY, psprintf("use auth '%s'", kinds[kind].name));
	if (kind == AUTH_KEY)
		check_inline_key(options);
	if (kind == AUTH_KEY_PATH)
		check_key_path(options);
	google_quota_headers(option_value(options, "quota_project_id"));
	google_impersonation_of_mapping(options);
}

/* An empty variable counts as unset. */
static const char *
environment(const char *name)
{
	const char *value = getenv(name);

	return value != NULL && value[0] != '\0' ? value : NULL;
}

/* NULL means the metadata server. */
static GoogleKey *
application_default_key(void)
{
	const char *path = environment("GOOGLE_APPLICATION_CREDENTIALS");
	const char *gcloud = environment("CLOUDSDK_CONFIG");
	char home[MAXPGPATH];

	if (path != NULL)
		return google_key_read(path);
	if (gcloud != NULL)
		path = psprintf("%s/" GCLOUD_FILE, gcloud);
	else if (get_home_path(home))
		path = psprintf("%s/.config/gcloud/" GCLOUD_FILE, home);
	return path != NULL && access(path, F_OK) == 0 ? google_key_read(path) : NULL;
}

/* The server's token_endpoint wins over the key's token_uri. */
static HttpReply *
ask_token_service(Server *server, const GoogleKey *key, bool early)
{
	char *path = "/token";
	HttpRequest request = oauth_request("Google's token service", google_key_grant(key), early);

	if (server_option(server, "token_endpoint") != NULL)
		request.endpoint = endpoint_of_server(server, "token_endpoint", NULL);
	else
		request.endpoint = endpoint_parse_with_path("token_uri", key->token_uri,
													server_option(server, "ca_file"), &path);
	endpoint_require_private(request.endpoint);
	request.path = path;
	return http_perform(&request);
}

static void
explain_metadata_server(void *unused)
{
	errcontext("asking the metadata server, since auth 'application_default' found neither "
			   "GOOGLE_APPLICATION_CREDENTIALS nor gcloud's " GCLOUD_FILE);
}

static HttpReply *
ask_metadata_server(bool early)
{
	const char *host = environment("GCE_METADATA_HOST");
	Endpoint *endpoint = endpoint_parse(
		"GCE_METADATA_HOST", psprintf("http://%s", host != NULL ? host : METADATA_HOST), NULL);
	ErrorContextCallback context = {.previous = error_context_stack,
									.callback = explain_metadata_server};
	HttpReply *reply;
	const char *flavor;

	endpoint->direct = true;
	error_context_stack = &context;
	reply = http_perform(&(HttpRequest){
		.service = "Google's metadata server",
		.endpoint = endpoint,
		.method = "GET",
		.path = METADATA_PATH,
		.headers = list_make1(endpoint_header("metadata-flavor", "Google")),
		.max_reply = OAUTH_MAX_REPLY,
		.once = early,
	});
	flavor = http_reply_header(reply, "metadata-flavor");
	if (reply->status == 200 && (flavor == NULL || strcmp(flavor, "Google") != 0))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("%s is not Google's metadata server", endpoint->url),
				errdetail("Its reply lacks the header \"Metadata-Flavor: Google\"."));
	error_context_stack = context.previous;
	return reply;
}

static const char *
refusal_hint(const GoogleKey *key, const char *reason)
{
	if (key == NULL)
		return "Attach a service account to this machine, or put a key in the user mapping.";
	if (key->federation != NULL)
		return "Check that the subject token is current, and that the pool's provider accepts its "
			   "issuer, audience and attributes.";
	if (key->private_key == NULL)
		return "Run \"gcloud auth application-default login\" again, or use a service account.";
	if (strstr(reason, "timeframe") != NULL)
		return "Check this machine's clock.";
	return "Check that the key and its service account still exist and are enabled.";
}

static void
report_refusal(const Server *server, const GoogleKey *key, const HttpReply *reply)
{
	OAuthRefusal refusal = oauth_refusal(key != NULL ? "token service" : "metadata server", reply);

	ereport(ERROR, errcode(refusal.sqlstate),
			errmsg("could not get a Google access token for server \"%s\"", server->name),
			errdetail_internal("%s", refusal.detail),
			errhint("%s", oauth_is_transient(reply) ? "Run the job again later."
													: refusal_hint(key, refusal.reason)));
}

static GoogleKey *
current_key(const Server *server, List *options, AuthKind kind)
{
	if (kind == AUTH_NONE)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("the credentials for server \"%s\" were removed during the run", server->name));
	if (kind == AUTH_KEY)
		return inline_key(options);
	if (kind == AUTH_KEY_PATH)
		return google_key_read(needed_option(options, kind));
	return application_default_key();
}

/* The token of the key itself, or without one the machine's. Otherwise as TokenFetch. */
static bool
fetch_own_token(Server *server, const GoogleKey *key, bool early, Token *token)
{
	const HttpReply *reply;

	if (key == NULL)
		reply = ask_metadata_server(early);
	else if (key->federation != NULL)
		reply = google_federation_exchange(key->federation, server, early);
	else
		reply = ask_token_service(server, key, early);

	if (reply == NULL || (reply->status != 200 && early))
		return false;
	if (reply->status != 200)
		report_refusal(server, key, reply);
	if (!oauth_read_token(reply, token))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("could not get a Google access token for server \"%s\"", server->name),
				errdetail("The reply is not a JSON object with an \"access_token\"."),
				errhint("Check the token service's URL, and any proxy on the way to it."));
	token->headers = google_quota_headers(key != NULL ? key->quota_project : NULL);
	return true;
}

static bool
fetch_token(void *arg, bool early, Token *token)
{
	Server *server = arg;
	List *options = server_mapping_options(server);
	AuthKind kind = auth_kind(options);
	const GoogleKey *key = current_key(server, options, kind);
	List *impersonations = list_concat_copy(key != NULL ? key->impersonations : NIL,
											google_impersonation_of_mapping(options));
	const char *quota_project = option_value(options, "quota_project_id");
	ListCell *cell;

	if (!fetch_own_token(server, key, early, token))
		return false;
	foreach(cell, impersonations)
	{
		if (!google_impersonate(lfirst(cell), server, early, token))
			return false;
	}

	/* The environment is the machine's, so it goes only with the machine's identity. */
	if (quota_project == NULL && kind == AUTH_APPLICATION_DEFAULT)
		quota_project = environment("GOOGLE_CLOUD_QUOTA_PROJECT");
	if (quota_project != NULL)
		token->headers = google_quota_headers(quota_project);
	return true;
}

TokenSource *
google_auth_tokens(Server *server)
{
	if (auth_kind(server_mapping_options(server)) == AUTH_NONE)
		return NULL;
	return token_source_create(server, "", fetch_token, server);
}
