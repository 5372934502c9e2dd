/*
 * storage.c
 *		Cloud Storage's JSON API.  Its errors have the same form as BigQuery's.
 */
#include "postgres.h"

#include "utils/formatting.h"
#include "utils/memutils.h"

#include "base/finding.h"
#include "base/text.h"
#include "bigquery/client.h"
#include "bigquery/storage.h"
#include "net/google_auth.h"
#include "net/probe.h"
#include "net/remote.h"

#define SERVICE "Cloud Storage"
#define DEFAULT_ENDPOINT "https://storage.googleapis.com"
#define SCHEME "gs://"
#define MAX_NAME 1024

struct Storage
{
	const Endpoint *endpoint;
	TokenSource *tokens;
};

typedef struct Place
{
	const char *bucket;
	const char *name;
} Place;

Storage *
storage_create(Server *server)
{
	Storage *storage = palloc(sizeof(Storage));

	storage->endpoint = endpoint_of_server(server, "storage_endpoint", DEFAULT_ENDPOINT);
	storage->tokens = google_auth_tokens(server);
	return storage;
}

/* Buckets have lower-case names only. */
static Place
place_of(const char *uri)
{
	const char *bucket = uri + strlen(SCHEME);
	size_t length = strcspn(bucket, "/");

	return (Place){asc_tolower(bucket, length), bucket + length + (bucket[length] == '/')};
}

const char *
storage_uri_fault(const char *uri)
{
	Place place;

	if (pg_strncasecmp(uri, SCHEME, strlen(SCHEME)) != 0)
		return "It does not start with gs://.";
	place = place_of(uri);
	if (*place.bucket == '\0' ||
		place.bucket[strspn(place.bucket, "abcdefghijklmnopqrstuvwxyz0123456789-_.")] != '\0')
		return "A bucket's name has letters, digits, dashes, underscores and dots.";
	if (*place.name == '\0' || uri[strlen(uri) - 1] == '/')
		return "It names a folder, and not files.";
	if (strchr(uri, '*') != strrchr(uri, '*'))
		return "BigQuery allows one \"*\", which also matches slashes.";
	if (*place.name == '/' || strstr(place.name, "//") != NULL)
		return "BigQuery cannot read an object with two slashes in a row.";
	if (strpbrk(place.name, "\r\n") != NULL || strlen(place.name) > MAX_NAME)
		return "An object's name has up to 1,024 bytes, and no line break.";
	return NULL;
}

char *
storage_normal_uri(const char *uri)
{
	Place place = place_of(uri);

	return psprintf(SCHEME "%s/%s", place.bucket, place.name);
}

char *
storage_staging_uri(const Server *server, const char *name)
{
	const char *option = server_option(server, "staging_uri");
	const char *fault;
	char *uri;
	size_t length;

	if (option == NULL)
		return NULL;
	uri = storage_normal_uri(text_to_utf8(text_trim(option)));
	for (length = strlen(uri); uri[length - 1] == '/';)
		uri[--length] = '\0';
	fault = strchr(uri, '*') != NULL ? "A folder's name cannot hold \"*\"." : NULL;
	uri = psprintf("%s/%s", uri, name);
	if (fault != NULL || (fault = storage_uri_fault(uri)) != NULL)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE),
				errmsg("invalid option \"staging_uri\" of server \"%s\"", server->name),
				errdetail_internal("%s", fault),
				errhint("Write it as gs://bucket or gs://bucket/folder."));
	return uri;
}

static HttpRequest
request_for(const Storage *storage, const char *method, const char *path)
{
	return (HttpRequest){
		.service = SERVICE,
		.endpoint = storage->endpoint,
		.method = method,
		.path = path,
		.tokens = storage->tokens,
		.is_transient = http_status_is_transient,
	};
}

static char *
objects_path(Place place)
{
	return psprintf("/storage/v1/b/%s/o", endpoint_escape(place.bucket));
}

static char *
object_path(const char *uri)
{
	Place place = place_of(uri);

	return psprintf("%s/%s", objects_path(place), endpoint_escape(place.name));
}

static HttpReply *
call_object(const Storage *storage, const char *method, const char *uri)
{
	HttpRequest request = request_for(storage, method, object_path(uri));

	return http_perform(&request);
}

static void
report(int level, const HttpReply *reply, const char *action, const char *uri,
	   const char *permission)
{
	const char *hint = "Run the job again.";

	if (reply->status == 401)
		hint = "Check the credentials in the user mapping.";
	else if (reply->status == 403)
		hint = psprintf("The account in the user mapping needs the permission %s, which the role "
						"roles/storage.objectUser includes.",
						permission);
	else if (reply->status == 404)
		hint = "Check the bucket's name and the path.  rivet does not create buckets.";

	ereport(level, errcode(http_sqlstate(reply->status)),
			errmsg("could not %s \"%s\"", action, remote_cstring(uri)),
			errdetail_internal("%s", bigquery_reply_detail(SERVICE, reply)),
			level == ERROR || reply->status == 403 ? errhint("%s", hint) : 0);
}

static char *
permissions_path(const char *uri)
{
	return psprintf("/storage/v1/b/%s/iam/testPermissions?permissions=storage.objects.create",
					endpoint_escape(place_of(uri).bucket));
}

static void
test_permissions(void *server)
{
	const char *uri = storage_staging_uri(server, "file");
	json_t *needed =
		net_json_own(json_pack("[s, s]", "storage.objects.create", "storage.objects.get"));
	HttpRequest request =
		request_for(storage_create(server), "GET",
					psprintf("%s&permissions=storage.objects.get", permissions_path(uri)));
	const HttpReply *reply = http_perform(&request);
	const char *missing;

	if (!bigquery_succeeded(reply))
		report(ERROR, reply, "use bucket", place_of(uri).bucket, "storage.objects.create");
	missing = bigquery_missing_permissions(reply, needed);

	if (missing != NULL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the account in the user mapping lacks %s on bucket \"%s\"", missing,
					   place_of(uri).bucket),
				errhint("Grant it roles/storage.objectUser there."));
}

void
storage_check_staging(Server *server, bool has_credentials)
{
	const char *uri = storage_staging_uri(server, "file");

	if (uri != NULL &&
		probe_http(server, SERVICE, storage_create(server)->endpoint, permissions_path(uri)) &&
		has_credentials)
		finding_try_once(server->name, "rights", test_permissions, server,
						 "The account may stage files in the bucket.");
}

static void
raise_refusal(const HttpReply *reply, const char *uri)
{
	report(ERROR, reply, "upload to", uri, "storage.objects.create");
}

typedef struct StorageUpload
{
	const Storage *storage;
	const char *uri;
} StorageUpload;

Upload *
storage_start_upload(const Storage *storage, const char *uri)
{
	Place place = place_of(uri);
	StorageUpload *owner = palloc(sizeof(StorageUpload));
	UploadTarget target = {
		.opening =
			request_for(storage, "POST",
						psprintf("/upload%s?uploadType=resumable&name=%s&ifGenerationMatch=0",
								 objects_path(place), endpoint_escape(place.name))),
		.name = remote_cstring(uri),
		.owner = owner,
		.checksum = true,
		.raise = raise_refusal,
	};

	*owner = (StorageUpload){storage, pstrdup(uri)};
	target.opening.content_type = "application/json";
	target.opening.body = "{}";
	target.opening.body_size = strlen(target.opening.body);
	return upload_start(&target);
}

static bool
holds_what_was_sent(const HttpReply *reply, const UploadResult *sent)
{
	const json_t *object = net_json_parse(reply->body, reply->size);

	return bigquery_succeeded(reply) &&
		   text_equal(net_json_string(object, "crc32c"), sent->crc32c) &&
		   text_equal(net_json_string(object, "size"), psprintf("%lld", (long long) sent->size));
}

void
storage_finish_upload(Upload *upload)
{
	UploadResult result = upload_finish(upload);
	const StorageUpload *owner = result.owner;

	if (holds_what_was_sent(result.reply, &result))
		return;
	if (bigquery_succeeded(result.reply))
	{
		storage_delete(owner->storage, owner->uri);
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("\"%s\" was damaged on its way to Cloud Storage", result.name),
				errdetail("Its size or checksum differs from what was sent."),
				errhint("Run the job again."));
	}
	if (result.repeated &&
		holds_what_was_sent(call_object(owner->storage, "GET", owner->uri), &result))
		return;
	if (result.lost)
		ThrowErrorData(upload_loss(SERVICE, result.name, result.reply));
	raise_refusal(result.reply, result.name);
}

/* Folders made in the console are empty objects whose names end in a slash. */
static bool
matches(const char *name, const char *pattern)
{
	const char *star = strchr(pattern, '*');
	size_t length = strlen(name);

	if (star == NULL)
		return strcmp(name, pattern) == 0;
	return length >= Max(strlen(pattern) - 1, 1) && name[length - 1] != '/' &&
		   strncmp(name, pattern, star - pattern) == 0 &&
		   strcmp(name + length - strlen(star + 1), star + 1) == 0;
}

static const json_t *
list_page(const Storage *storage, const char *pattern, const char *token)
{
	Place place = place_of(pattern);
	HttpRequest request =
		request_for(storage, "GET",
					psprintf("%s?prefix=%s&fields=items(name),nextPageToken&prettyPrint=false%s%s",
							 objects_path(place),
							 endpoint_escape(pnstrdup(place.name, strcspn(place.name, "*"))),
							 *token != '\0' ? "&pageToken=" : "", endpoint_escape(token)));
	HttpReply *reply = http_perform(&request);

	if (!bigquery_succeeded(reply))
		report(ERROR, reply, "list", pattern, "storage.objects.list");
	return net_json_reply(SERVICE, reply);
}

List *
storage_list(const Storage *storage, const char *pattern)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "rivet listing", ALLOCSET_DEFAULT_SIZES);
	Place place = place_of(pattern);
	const char *token = "";
	List *uris = NIL;

	do
	{
		const json_t *page;
		const json_t *items;
		const char *next;

		MemoryContextSwitchTo(scratch);
		page = list_page(storage, pattern, token);
		MemoryContextSwitchTo(caller);

		items = json_object_get(page, "items");
		for (size_t i = 0; i < json_array_size(items); i++)
		{
			const char *name = net_json_string(json_array_get(items, i), "name");

			if (name != NULL && matches(name, place.name))
				uris = lappend(uris, psprintf(SCHEME "%s/%s", place.bucket, name));
		}
		next = net_json_string(page, "nextPageToken");
		token = pstrdup(next != NULL ? next : "");
		MemoryContextReset(scratch);
	} while (*token != '\0');
	MemoryContextDelete(scratch);
	return uris;
}

HttpReply *
storage_read_end(const Storage *storage, const char *uri, size_t size)
{
	HttpRequest request = request_for(storage, "GET", psprintf("%s?alt=media", object_path(uri)));
	HttpReply *reply;

	request.headers = list_make1(psprintf("range: bytes=-%zu", size));
	reply = http_perform(&request);
	if (!bigquery_succeeded(reply))
		report(ERROR, reply, "read", uri, "storage.objects.get");
	return reply;
}

void
storage_delete(const Storage *storage, const char *uri)
{
	HttpReply *reply = call_object(storage, "DELETE", uri);

	if (!bigquery_succeeded(reply) && reply->status != 404)
		report(WARNING, reply, "delete", uri, "storage.objects.delete");
}
