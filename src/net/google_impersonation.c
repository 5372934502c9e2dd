#include "postgres.h"

#include "base/privilege.h"
#include "base/text.h"
#include "net/google_file.h"
#include "net/google_impersonation.h"
#include "net/oauth.h"
#include "net/remote.h"

#define IAM_ENDPOINT "https://iamcredentials.googleapis.com"
#define ACCOUNTS "projects/-/serviceAccounts/"
#define PATH_START "/v1/" ACCOUNTS
#define PATH_END ":generateAccessToken"
#define ACCOUNT_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@._-"
#define MAX_ACCOUNT 254

/* In seconds, as Google's files allow. */
#define SHORTEST_LIFETIME 600
#define LONGEST_LIFETIME 43200

struct GoogleImpersonation
{
	const char *endpoint;
	const char *account;
	json_t *delegates;
	int lifetime;			   /* seconds */
	const char *quota_project; /* for the account's token, or NULL */
};

/* An email address or a numeric ID. Only these may stand in a path or a message. */
static bool
is_account(const char *text)
{
	size_t length = strspn(text, ACCOUNT_CHARACTERS);

	return length > 0 && length <= MAX_ACCOUNT && text[length] == '\0' &&
		   (strchr(text, '@') != NULL || strspn(text, "0123456789") == length);
}

static GoogleImpersonation *
create(void)
{
	GoogleImpersonation *impersonation = palloc0(sizeof(GoogleImpersonation));

	impersonation->endpoint = IAM_ENDPOINT;
	impersonation->delegates = net_json_own(json_array());
	impersonation->lifetime = OAUTH_MAX_LIFETIME;
	return impersonation;
}

static void
add_delegate(GoogleImpersonation *impersonation, const char *account)
{
	json_array_append(impersonation->delegates, net_json_own(json_sprintf(ACCOUNTS "%s", account)));
}

static void
parse_url(GoogleImpersonation *impersonation, const char *url, const char *origin)
{
	char *path;
	const Endpoint *endpoint = endpoint_parse_with_path(GOOGLE_IMPERSONATION_URL, url, NULL, &path);
	const char *end = strrchr(path, ':');

	endpoint_require_private(endpoint);
	impersonation->endpoint = endpoint->url;
	if (strncmp(path, PATH_START, strlen(PATH_START)) == 0 && text_equal(end, PATH_END))
		impersonation->account =
			pnstrdup(path + strlen(PATH_START), end - path - strlen(PATH_START));
	if (impersonation->account == NULL || !is_account(impersonation->account))
		google_file_refuse(origin, "The field \"" GOOGLE_IMPERSONATION_URL
								   "\" does not end in " PATH_START "<email>" PATH_END ".");
}

/* gcloud writes bare addresses, and the API takes full names. */
static void
parse_delegates(GoogleImpersonation *impersonation, const json_t *delegates, const char *origin)
{
	bool valid = delegates == NULL || json_is_array(delegates);

	for (size_t i = 0; valid && i < json_array_size(delegates); i++)
	{
		const char *name = json_string_value(json_array_get(delegates, i));

		if (name != NULL && strncmp(name, ACCOUNTS, strlen(ACCOUNTS)) == 0)
			name += strlen(ACCOUNTS);
		valid = name != NULL && is_account(name);
		if (valid)
			add_delegate(impersonation, name);
	}
	if (!valid)
		google_file_refuse(origin, "The field \"delegates\" is not a list of service accounts.");
}

GoogleImpersonation *
google_impersonation_of_file(const json_t *file, const char *origin)
{
	GoogleImpersonation *impersonation = create();
	const json_t *lifetime = net_json_member(json_object_get(file, "service_account_impersonation"),
											 "token_lifetime_seconds");
	json_int_t seconds = lifetime != NULL ? json_integer_value(lifetime) : OAUTH_MAX_LIFETIME;

	parse_url(impersonation, google_file_field(file, GOOGLE_IMPERSONATION_URL, origin), origin);
	parse_delegates(impersonation, net_json_member(file, "delegates"), origin);
	if (seconds < SHORTEST_LIFETIME || seconds > LONGEST_LIFETIME)
		google_file_refuse(origin, psprintf("The field \"token_lifetime_seconds\" is not a number "
											"from %d to %d.",
											SHORTEST_LIFETIME, LONGEST_LIFETIME));

	/* A token is renewed within the hour anyway, and a longer one needs an organization policy. */
	impersonation->lifetime = (int) Min(seconds, OAUTH_MAX_LIFETIME);
	impersonation->quota_project = net_json_string(file, "quota_project_id");
	return impersonation;
}

/* As in gcloud, a list is a chain of delegates that ends with the account to act as. */
List *
google_impersonation_of_mapping(List *options)
{
	const char *value = option_value(options, GOOGLE_IMPERSONATION_OPTION);
	GoogleImpersonation *impersonation;

	if (value == NULL)
		return NIL;
	impersonation = create();
	for (char *rest = pstrdup(value); rest != NULL;)
	{
		if (impersonation->account != NULL)
			add_delegate(impersonation, impersonation->account);
		impersonation->account = text_trim(strsep(&rest, ","));
		if (!is_account(impersonation->account))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid value for option \"" GOOGLE_IMPERSONATION_OPTION "\""),
					errhint("Give a service account's email address, after those of any "
							"delegates and with commas between."),
					errhidestmt(true));
	}
	return list_make1(impersonation);
}

void
google_impersonation_require_rights(const GoogleImpersonation *impersonation)
{
	if (strcmp(impersonation->endpoint, IAM_ENDPOINT) != 0)
		privilege_require(PRIVILEGE_ENDPOINTS,
						  "use a \"" GOOGLE_IMPERSONATION_URL "\" that is not Google's");
}

List *
google_quota_headers(const char *project)
{
	return project != NULL ? list_make1(endpoint_header("x-goog-user-project", project)) : NIL;
}

static HttpReply *
ask(const GoogleImpersonation *impersonation, const Server *server, bool early, const Token *token)
{
	const char *body = net_json_dump(net_json_own(json_pack(
		"{s[s] ss sO}", "scope", GOOGLE_SCOPE, "lifetime", psprintf("%ds", impersonation->lifetime),
		"delegates", impersonation->delegates)));
	HttpRequest request = oauth_request("Google's IAM Credentials service", body, early);

	request.content_type = "application/json";
	request.endpoint = endpoint_of_server(server, "iam_endpoint", impersonation->endpoint);
	request.path = psprintf(PATH_START "%s" PATH_END, impersonation->account);
	request.headers =
		lappend(list_copy(token->headers),
				endpoint_header("authorization", psprintf("Bearer %s", token->value)));
	endpoint_require_private(request.endpoint);
	remote_hide(token->value);
	return http_perform(&request);
}

static void
report_refusal(const GoogleImpersonation *impersonation, const Server *server,
			   const HttpReply *reply)
{
	OAuthRefusal refusal = oauth_refusal("IAM Credentials service", reply);
	const char *hint =
		"Enable iamcredentials.googleapis.com, and grant the caller "
		"roles/iam.serviceAccountTokenCreator on the service account, or for workload identity "
		"federation roles/iam.workloadIdentityUser.";

	if (reply->status == 200)
	{
		refusal.sqlstate = ERRCODE_PROTOCOL_VIOLATION;
		refusal.detail = "The reply is not a JSON object with an \"accessToken\".";
		hint = "Check the server's iam_endpoint, and any proxy on the way to it.";
	}
	ereport(ERROR, errcode(refusal.sqlstate),
			errmsg("could not impersonate service account \"%s\" for server \"%s\"",
				   impersonation->account, server->name),
			errdetail_internal("%s", refusal.detail),
			errhint("%s", oauth_is_transient(reply) ? "Run the job again later." : hint));
}

/* The token lasts as long as was asked. Reading "expireTime" would rely on this machine's clock. */
bool
google_impersonate(const GoogleImpersonation *impersonation, const Server *server, bool early,
				   Token *token)
{
	const HttpReply *reply = ask(impersonation, server, early, token);
	const char *value = net_json_string(net_json_parse(reply->body, reply->size), "accessToken");

	if (reply->status != 200 || value == NULL || value[0] == '\0')
	{
		if (!early)
			report_refusal(impersonation, server, reply);
		return false;
	}
	*token = (Token){value, impersonation->lifetime * INT64CONST(1000),
					 google_quota_headers(impersonation->quota_project)};
	return true;
}
