#include "postgres.h"

#include "base/privilege.h"
#include "base/text.h"
#include "net/google_federation.h"
#include "net/google_file.h"
#include "net/oauth.h"
#include "net/remote.h"

#define STS_ENDPOINT "https://sts.googleapis.com"
#define HEADER_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define SOURCE_HINT                                                                                \
	"Have a token written to a file or served at a URL, and run \"gcloud iam "                     \
	"workload-identity-pools create-cred-config\" with --credential-source-file or "               \
	"--credential-source-url."

typedef struct Url
{
	Endpoint *endpoint;
	char *path;
} Url;

struct GoogleFederation
{
	Url token_url;
	const char *audience;
	const char *subject_token_type;
	const char *user_project; /* or NULL */
	const char *client_id;	  /* or NULL */
	const char *client_secret;

	/* The subject token is in the file, or else at the URL. */
	const char *file;
	Url url;
	List *headers;
	const char *json_field; /* NULL if the whole text is the token */
};

static Url
parse_url(const json_t *object, const char *field, const char *origin)
{
	Url url;

	url.endpoint =
		endpoint_parse_with_path(field, google_file_field(object, field, origin), NULL, &url.path);
	return url;
}

static void
refuse_other_sources(const json_t *source, const char *origin)
{
	static const struct
	{
		const char *field;
		const char *detail;
	} refused[] = {
		{"executable", "The credential source is an \"executable\", and rivet runs no programs."},
		{"environment_id", "The credential source is AWS's request signing, which rivet lacks."},
		{"certificate", "The credential source is a client certificate, which rivet cannot use."},
	};

	for (size_t i = 0; i < lengthof(refused); i++)
	{
		if (net_json_member(source, refused[i].field) != NULL)
			google_file_refuse_with_hint(origin, refused[i].detail, SOURCE_HINT);
	}
}

/*
 * A cloud's metadata service has no TLS, and its link-local address is not routed. It gets only the
 * header that such services ask for, since any other may hold a credential.
 */
static void
parse_url_source(GoogleFederation *federation, const json_t *source, const char *origin)
{
	json_t *headers = net_json_member(source, "headers");
	bool secret_headers = false;
	const char *name;
	json_t *value;

	federation->url = parse_url(source, "url", origin);
	if (headers != NULL && !json_is_object(headers))
		google_file_refuse(origin, "The field \"headers\" is not an object.");
	json_object_foreach(headers, name, value)
	{
		if (name[0] == '\0' || name[strspn(name, HEADER_NAME_CHARACTERS)] != '\0' ||
			!json_is_string(value))
			google_file_refuse(origin, "The field \"headers\" must map header names to strings.");
		federation->headers =
			lappend(federation->headers, endpoint_header(name, json_string_value(value)));
		secret_headers |=
			pg_strcasecmp(name, "metadata") != 0 && pg_strcasecmp(name, "metadata-flavor") != 0;
	}
	if (secret_headers || !federation->url.endpoint->link_local)
		endpoint_require_private(federation->url.endpoint);
}

static void
parse_source(GoogleFederation *federation, const json_t *source, const char *origin)
{
	const json_t *format = json_object_get(source, "format");
	const char *type = net_json_string(format, "type");

	refuse_other_sources(source, origin);
	federation->file = net_json_string(source, "file");
	if (federation->file == NULL && net_json_string(source, "url") == NULL)
		google_file_refuse_with_hint(
			origin, "The field \"credential_source\" has neither a \"file\" nor a \"url\".",
			SOURCE_HINT);
	if (federation->file == NULL)
		parse_url_source(federation, source, origin);
	else if (!is_absolute_path(federation->file))
		google_file_refuse_with_hint(origin, "The credential source's \"file\" is a relative path.",
									 "Give its absolute path on the database server.");

	if (type != NULL && pg_strcasecmp(type, "json") == 0)
		federation->json_field = google_file_field(format, "subject_token_field_name", origin);
	else if (type != NULL && pg_strcasecmp(type, "text") != 0)
		google_file_refuse(origin, "The credential source's format is not \"text\" or \"json\".");
}

GoogleFederation *
google_federation_parse(const json_t *file, const char *origin)
{
	GoogleFederation *federation = palloc0(sizeof(GoogleFederation));

	parse_source(federation, json_object_get(file, "credential_source"), origin);
	federation->audience = google_file_field(file, "audience", origin);
	federation->subject_token_type = google_file_field(file, "subject_token_type", origin);
	federation->token_url = parse_url(file, "token_url", origin);
	endpoint_require_private(federation->token_url.endpoint);
	federation->client_id = net_json_string(file, "client_id");
	federation->client_secret = net_json_string(file, "client_secret");
	federation->user_project = net_json_string(file, "workforce_pool_user_project");
	if (federation->user_project != NULL &&
		strstr(federation->audience, "/workforcePools/") == NULL)
		google_file_refuse(origin, "The field \"workforce_pool_user_project\" is set, but the "
								   "audience is not a workforce pool.");
	return federation;
}

void
google_federation_require_rights(const GoogleFederation *federation)
{
	privilege_require(PRIVILEGE_MACHINE_IDENTITY, "use credentials of type \"external_account\"");
	if (federation->file == NULL)
		privilege_require(PRIVILEGE_ENDPOINTS, "use a credential source with a \"url\"");
	if (strcmp(federation->token_url.endpoint->url, STS_ENDPOINT) != 0)
		privilege_require(PRIVILEGE_ENDPOINTS, "use a \"token_url\" that is not Google's");
}

static HttpReply *
send_to(HttpRequest request, Url url, const Server *server)
{
	Endpoint endpoint = *url.endpoint;

	endpoint.ca_file = server_option(server, "ca_file");
	request.endpoint = &endpoint;
	request.path = url.path;
	return http_perform(&request);
}

static const char *
read_source_file(const GoogleFederation *federation, bool early)
{
	const char *text = google_file_read(federation->file);

	if (text == NULL && !early)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read subject token file \"%s\": %m", federation->file),
				errhint("The identity provider's agent must keep a token there, readable by "
						"PostgreSQL's operating system user."));
	return text;
}

/* No error shows the reply or the URL's path, either of which may be secret. */
static const char *
ask_source_url(const GoogleFederation *federation, const Server *server, bool early)
{
	HttpRequest request = {
		.service = "the identity provider",
		.method = "GET",
		.headers = federation->headers,
		.max_reply = OAUTH_MAX_REPLY,
		.once = early,
	};
	const HttpReply *reply = send_to(request, federation->url, server);

	if (reply->status != 200 && !early)
		ereport(ERROR,
				errcode(http_status_is_transient(reply)
							? ERRCODE_CONNECTION_FAILURE
							: ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("could not get a subject token from %s", federation->url.endpoint->url),
				errdetail("The identity provider answered HTTP %d.", reply->status),
				errhint("Check the \"url\" and \"headers\" of the credential source."));
	return reply->status == 200 ? reply->body : NULL;
}

/* A file that is being rewritten may be missing or empty for a moment, which `early` rides out. */
static const char *
subject_token(const GoogleFederation *federation, const Server *server, bool early)
{
	const char *field = federation->json_field;
	const char *origin = federation->file != NULL
							 ? psprintf("file \"%s\"", federation->file)
							 : psprintf("the reply of %s", federation->url.endpoint->url);
	const char *text = federation->file != NULL ? read_source_file(federation, early)
												: ask_source_url(federation, server, early);

	if (text != NULL)
		text = google_file_text(text, origin);
	if (text != NULL && field != NULL)
		text = net_json_string(net_json_parse(text, strlen(text)), field);
	text = text_trim(text != NULL ? text : "");
	if (text[0] == '\0' && !early)
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("there is no subject token in %s", origin),
				field != NULL ? errdetail("Expected a JSON object with the string \"%s\".",
										  remote_cstring(field))
							  : errdetail("It is empty."),
				errhint("Check the identity provider, and the credential source's \"format\"."));
	return text[0] != '\0' ? text : NULL;
}

static char *
exchange_form(const GoogleFederation *federation, const char *subject)
{
	char *form =
		psprintf("grant_type=%s&requested_token_type=%s&scope=%s&audience=%s"
				 "&subject_token_type=%s&subject_token=%s",
				 endpoint_escape("urn:ietf:params:oauth:grant-type:token-exchange"),
				 endpoint_escape("urn:ietf:params:oauth:token-type:access_token"),
				 endpoint_escape(GOOGLE_SCOPE), endpoint_escape(federation->audience),
				 endpoint_escape(federation->subject_token_type), oauth_escape_secret(subject));
	const json_t *options;

	/* A client's ID tells its project. */
	if (federation->user_project == NULL || federation->client_id != NULL)
		return form;
	options = net_json_own(json_pack("{ss}", "userProject", federation->user_project));
	return psprintf("%s&options=%s", form, endpoint_escape(net_json_dump(options)));
}

HttpReply *
google_federation_exchange(const GoogleFederation *federation, const Server *server, bool early)
{
	const char *subject = subject_token(federation, server, early);
	HttpRequest request;

	if (subject == NULL)
		return NULL;
	request =
		oauth_request("Google's Security Token Service", exchange_form(federation, subject), early);
	if (federation->client_id != NULL)
		request.headers = list_make1(
			oauth_basic_header(federation->client_id,
							   federation->client_secret != NULL ? federation->client_secret : ""));
	return send_to(request, federation->token_url, server);
}
