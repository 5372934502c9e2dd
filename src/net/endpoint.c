#include "postgres.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include "lib/stringinfo.h"
#include "utils/formatting.h"

#include "base/compat.h"
#include "base/text.h"
#include "net/endpoint.h"

pg_noreturn static void refuse(const char *option, const char *detail, const char *hint);

/* The value is not shown, since a URL can hold a password. */
static void
refuse(const char *option, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid URL in option \"%s\"", option), errdetail_internal("%s", detail),
			errhint("%s", hint), errhidestmt(true));
}

static void
free_url(void *url)
{
	curl_url_cleanup(url);
}

/* libcurl's own parser, so that we judge the very host that it will connect to. */
static CURLU *
parse_url(const char *text)
{
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));
	CURLU *url = curl_url();

	callback->func = free_url;
	callback->arg = url;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	return url != NULL && curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK ? url : NULL;
}

static char *
url_part(CURLU *url, CURLUPart which)
{
	char *part;
	char *copy;

	if (curl_url_get(url, which, &part, 0) != CURLUE_OK)
		return NULL;
	copy = pstrdup(part);
	curl_free(part);
	return copy;
}

static bool
is_in_network(const char *host, const char *network, int bits)
{
	struct in_addr address;

	return inet_pton(AF_INET, host, &address) == 1 &&
		   ntohl(address.s_addr ^ inet_addr(network)) >> (32 - bits) == 0;
}

static bool
is_loopback(const char *host)
{
	return is_in_network(host, "127.0.0.0", 8) || strcmp(host, "localhost") == 0 ||
		   strcmp(host, "[::1]") == 0;
}

Endpoint *
endpoint_parse_with_path(const char *option, const char *url, const char *ca_file, char **path)
{
	static const char *const hint = "Write https://host or https://host:port. For a plaintext "
									"service such as an emulator, write http://host:port.";
	Endpoint *endpoint = palloc0(sizeof(Endpoint));
	const char *text = text_trim(url);
	CURLU *parts;
	char *host;
	char *port;
	char *query;

	endpoint->tls = pg_strncasecmp(text, "https://", strlen("https://")) == 0;
	if (!endpoint->tls && pg_strncasecmp(text, "http://", strlen("http://")) != 0)
		refuse(option, "It does not start with https:// or http://.", hint);
	parts = parse_url(text);
	host = parts != NULL ? url_part(parts, CURLUPART_HOST) : NULL;
	if (host == NULL)
		refuse(option, "Its host or port is missing or malformed.", hint);
	if (url_part(parts, CURLUPART_USER) != NULL)
		refuse(option, "It holds a user name or password.", "Credentials go in a user mapping.");

	host = asc_tolower(host, strlen(host));
	port = url_part(parts, CURLUPART_PORT);
	endpoint->authority = port != NULL ? psprintf("%s:%s", host, port) : host;
	endpoint->url = psprintf("%s://%s", endpoint->tls ? "https" : "http", endpoint->authority);
	endpoint->loopback = is_loopback(host);
	endpoint->link_local = is_in_network(host, "169.254.0.0", 16);
	endpoint->direct = endpoint->loopback || endpoint->link_local;
	endpoint->ca_file = ca_file;

	query = url_part(parts, CURLUPART_QUERY);
	*path = url_part(parts, CURLUPART_PATH);
	if (query != NULL)
		*path = psprintf("%s?%s", *path, query);
	return endpoint;
}

Endpoint *
endpoint_parse(const char *option, const char *url, const char *ca_file)
{
	char *path;
	Endpoint *endpoint = endpoint_parse_with_path(option, url, ca_file, &path);

	if (strcmp(path, "/") != 0)
		refuse(option, "An endpoint has no path or query.",
			   psprintf("Write only %s.", endpoint->url));
	return endpoint;
}

Endpoint *
endpoint_of_server(const Server *server, const char *option, const char *default_url)
{
	const char *url = server_option(server, option);

	return endpoint_parse(option, url != NULL ? url : default_url,
						  server_option(server, "ca_file"));
}

void
endpoint_require_private(const Endpoint *endpoint)
{
	if (!endpoint->tls && !endpoint->loopback)
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("refusing to send credentials in plaintext to %s", endpoint->url),
				errhint("Use an https:// endpoint, or auth 'none' for an emulator."));
}

char *
endpoint_escape(const char *text)
{
	/* As a path segment, "." or ".." would be resolved away. */
	const char *marks = strspn(text, ".") == strlen(text) ? "" : "-._~";
	StringInfoData escaped;

	initStringInfo(&escaped);
	for (const unsigned char *c = (const unsigned char *) text; *c != '\0'; c++)
	{
		if (!IS_HIGHBIT_SET(*c) && (isalnum(*c) || strchr(marks, *c) != NULL))
			appendStringInfoChar(&escaped, (char) *c);
		else
			appendStringInfo(&escaped, "%%%02X", *c);
	}
	return escaped.data;
}

char *
endpoint_header(const char *name, const char *value)
{
	for (const unsigned char *c = (const unsigned char *) value; *c != '\0'; c++)
	{
		if (*c < ' ' || *c == '\x7f')
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the value for header \"%s\" holds a line break or control character", name),
				errhidestmt(true));
	}
	return psprintf("%s: %s", name, value);
}
