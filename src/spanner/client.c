/*
 * client.c
 *		A session with one Spanner database, and the snapshot that all its queries read.
 *
 * The session is multiplexed, so it needs neither keeping alive nor deleting.  The first query
 * begins the read-only transaction, which saves a round trip.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/text.h"
#include "net/google_auth.h"
#include "net/loop.h"
#include "net/probe.h"
#include "spanner/client.h"

#define DEFAULT_ENDPOINT "https://spanner.googleapis.com"
#define SERVICE_PATH "/google.spanner.v1.Spanner/"
#define SESSION_RESOURCE "type.googleapis.com/google.spanner.v1.Session"
#define QUERY_MODE_PLAN 1

/* A query that sorts or filters much sends nothing for a while: this many network timeouts. */
#define SLOW_QUERY_PATIENCE 10

/* Spanner keeps old versions for an hour at least. */
#define OLD_SNAPSHOT_MS (INT64CONST(5) * 60 * 1000)

#define UNIX_EPOCH_SECS ((int64) (UNIX_EPOCH_JDATE - POSTGRES_EPOCH_JDATE) * SECS_PER_DAY)
#define YEAR_10000_UNIX_SECS INT64CONST(253402300800)

struct SpannerClient
{
	MemoryContext context;
	Server *server;
	SpannerReadOptions options;
	char *database; /* "projects/P/instances/I/databases/D" */
	GrpcChannel *channel;

	char *session;						/* or NULL */
	ProtobufCBinaryData transaction_id; /* empty until a query in this session has begun one */
	Spanner__Time *read_time;			/* NULL until the first has */
	MemoryContext snapshot_context;		/* holds both */
	int64 old_at;						/* on loop_now() */

	bool is_pinned;
	SpannerLoss loss;

	/* See spanner_client_borrow(). */
	SpannerClient *origin;
	Spanner__Time *shared_time;
};

static const char *
name_part(const Server *server, const char *option)
{
	const char *value = server_required_option(server, option);

	if (strchr(value, '/') != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for option \"%s\" of server \"%s\"", option, server->name),
				errdetail("It contains a slash."), errhint("Give the ID alone, not a path."));
	return text_to_utf8(value);
}

SpannerClient *
spanner_client_create(Server *server, const SpannerReadOptions *options)
{
	SpannerClient *client = palloc0(sizeof(SpannerClient));

	client->context = CurrentMemoryContext;
	client->snapshot_context =
		AllocSetContextCreate(client->context, "Spanner snapshot", ALLOCSET_SMALL_SIZES);
	client->server = server;
	client->options = *options;
	client->database =
		psprintf("projects/%s/instances/%s/databases/%s", name_part(server, "project_id"),
				 name_part(server, "instance"), name_part(server, "database"));
	client->channel =
		grpc_channel_create("Spanner", endpoint_of_server(server, "endpoint", DEFAULT_ENDPOINT),
							google_auth_tokens(server));
	return client;
}

bool
spanner_check_access(Server *server)
{
	const Endpoint *endpoint = endpoint_of_server(server, "endpoint", DEFAULT_ENDPOINT);
	bool answers = probe_grpc(server, "Spanner", endpoint, SERVICE_PATH "ExecuteStreamingSql");

	return probe_credentials(server, google_auth_tokens(server), endpoint) && answers;
}

SpannerClient *
spanner_client_borrow(SpannerClient *origin, Spanner__Time *read_time)
{
	SpannerClient *client = palloc(sizeof(SpannerClient));

	*client = (SpannerClient){
		.context = CurrentMemoryContext,
		.server = origin->server,
		.options = origin->options,
		.database = origin->database,
		.channel = origin->channel,
		.session = origin->session != NULL ? pstrdup(origin->session) : NULL,
		.read_time = read_time->seconds != 0 ? read_time : NULL,
		.snapshot_context =
			AllocSetContextCreate(CurrentMemoryContext, "Spanner snapshot", ALLOCSET_SMALL_SIZES),
		.origin = origin,
		.shared_time = read_time,
	};
	return client;
}

GrpcChannel *
spanner_client_channel(const SpannerClient *client)
{
	return client->channel;
}

TimestampTz
spanner_client_read_time(const SpannerClient *client)
{
	return (client->read_time->seconds + UNIX_EPOCH_SECS) * USECS_PER_SEC +
		   client->read_time->nanos / 1000;
}

void
spanner_client_forget_snapshot(SpannerClient *client)
{
	client->transaction_id = (ProtobufCBinaryData){0};
	client->read_time = NULL;
	MemoryContextReset(client->snapshot_context);
}

bool
spanner_client_snapshot_is_old(const SpannerClient *client)
{
	return loop_now() >= client->old_at;
}

SpannerParam *
spanner_param(const char *name, SpannerCode code)
{
	SpannerParam *param = palloc(sizeof(SpannerParam));

	*param = (SpannerParam){name, SPANNER__VALUE__INIT, SPANNER__TYPE__INIT};
	param->value.kind_case = SPANNER__VALUE__KIND_NULL_VALUE;
	param->type.code = code;
	return param;
}

void
spanner_param_set_text(SpannerParam *param, const char *text)
{
	const char *utf8 = text_to_utf8(text);

	spanner_param_set_utf8(param, wire_of(utf8, strlen(utf8)));
}

void
spanner_param_set_utf8(SpannerParam *param, Wire text)
{
	param->value.kind_case = SPANNER__VALUE__KIND_STRING_VALUE;
	param->value.string_value =
		(ProtobufCBinaryData){wire_size(text), (uint8 *) unconstify(char *, text.at)};
}

void
spanner_param_set_number(SpannerParam *param, double number)
{
	param->value.kind_case = SPANNER__VALUE__KIND_NUMBER_VALUE;
	param->value.number_value = number;
}

void
spanner_param_set_bool(SpannerParam *param, bool value)
{
	param->value.kind_case = SPANNER__VALUE__KIND_BOOL_VALUE;
	param->value.bool_value = value;
}

void
spanner_param_set_array(SpannerParam *param, List *elements)
{
	Spanner__Type *element_type = palloc(sizeof(Spanner__Type));
	Spanner__ListValue *list = palloc(sizeof(Spanner__ListValue));
	ListCell *cell;

	*element_type = param->type;
	spanner__type__init(&param->type);
	param->type.code = SPANNER_ARRAY;
	param->type.array_element_type = element_type;

	spanner__list_value__init(list);
	list->values = palloc(sizeof(Spanner__Value *) * list_length(elements));
	foreach(cell, elements)
		list->values[list->n_values++] = &((SpannerParam *) lfirst(cell))->value;
	param->value.kind_case = SPANNER__VALUE__KIND_LIST_VALUE;
	param->value.list_value = list;
}

static List *
routing_headers(const SpannerClient *client, const char *field, const char *resource)
{
	return list_make2(endpoint_header("google-cloud-resource-prefix", client->database),
					  endpoint_header("x-goog-request-params",
									  psprintf("%s=%s", field, endpoint_escape(resource))));
}

static void
create_session(SpannerClient *client)
{
	Spanner__CreateSessionRequest request = SPANNER__CREATE_SESSION_REQUEST__INIT;
	Spanner__Session wanted = SPANNER__SESSION__INIT;
	GrpcMethod method = {
		.path = SERVICE_PATH "CreateSession",
		.headers = routing_headers(client, "database", client->database),
		.max_message = 1024 * 1024,
	};
	Spanner__Session *session;
	GrpcStatus status;

	wanted.multiplexed = true;
	request.database = client->database;
	request.session = &wanted;
	session =
		grpc_unary(client->channel, &method, &request.base, &spanner__session__descriptor, &status);
	if (session == NULL)
		spanner_client_raise(client, &status);
	if (session->name[0] == '\0')
		wire_malformed("The new session has no name.");
	client->session = MemoryContextStrdup(client->context, session->name);
	if (client->origin != NULL)
		client->origin->session = MemoryContextStrdup(client->origin->context, session->name);
}

/* A query that began the transaction resumes under its id, as in Google's clients. */
static Spanner__TransactionSelector *
select_transaction(const SpannerClient *client, const SpannerStatement *statement)
{
	struct
	{
		Spanner__TransactionSelector selector;
		Spanner__TransactionOptions options;
		Spanner__ReadOnly read_only;
		Spanner__Time staleness;
	} *parts = palloc(sizeof(*parts));

	spanner__transaction_selector__init(&parts->selector);
	spanner__transaction_options__init(&parts->options);
	spanner__read_only__init(&parts->read_only);
	spanner__time__init(&parts->staleness);

	parts->options.read_only = &parts->read_only;
	if (statement->reads_changes)
	{
		parts->selector.single_use = &parts->options;
		parts->read_only.strong = true;
		return &parts->selector;
	}

	parts->selector.id = client->transaction_id;
	if (client->transaction_id.len > 0)
		return &parts->selector;

	parts->selector.begin = &parts->options;
	parts->read_only.return_read_timestamp = true;
	if (client->read_time != NULL)
		parts->read_only.read_timestamp = client->read_time;
	else if (client->options.staleness > 0)
	{
		parts->staleness.seconds = client->options.staleness / USECS_PER_SEC;
		parts->staleness.nanos = (int32) (client->options.staleness % USECS_PER_SEC * 1000);
		parts->read_only.exact_staleness = &parts->staleness;
	}
	else
		parts->read_only.strong = true;
	return &parts->selector;
}

static void
set_params(Spanner__ExecuteSqlRequest *request, List *params)
{
	ListCell *cell;

	request->params = palloc(sizeof(Spanner__Params));
	spanner__params__init(request->params);
	request->params->fields = palloc(sizeof(Spanner__Param *) * list_length(params));
	request->param_types = palloc(sizeof(Spanner__ParamType *) * list_length(params));
	foreach(cell, params)
	{
		SpannerParam *param = lfirst(cell);
		Spanner__Param *value = palloc(sizeof(Spanner__Param));
		Spanner__ParamType *type = palloc(sizeof(Spanner__ParamType));

		spanner__param__init(value);
		spanner__param_type__init(type);
		value->key = type->key = unconstify(char *, param->name);
		value->value = &param->value;
		type->value = &param->type;
		request->params->fields[request->params->n_fields++] = value;
		if (param->type.code != SPANNER_UNTYPED)
			request->param_types[request->n_param_types++] = type;
	}
}

/* All that a query and its partitioning have in common, but for the transaction. */
static GrpcMethod
begin_request(SpannerClient *client, const char *path, const SpannerStatement *statement,
			  Spanner__ExecuteSqlRequest *request)
{
	if (client->session == NULL)
		create_session(client);
	spanner__execute_sql_request__init(request);
	request->session = client->session;
	request->sql = unconstify(char *, text_to_utf8(statement->sql));
	set_params(request, statement->params);
	return (GrpcMethod){
		.path = path,
		.headers = routing_headers(client, "session", client->session),
		.patience = statement->may_be_slow ? (int64) net_timeout * SLOW_QUERY_PATIENCE : 0,
	};
}

GrpcCall *
spanner_client_execute(SpannerClient *client, const SpannerStatement *statement, Wire resume_token)
{
	Spanner__ExecuteSqlRequest request;
	Spanner__RequestOptions options = SPANNER__REQUEST_OPTIONS__INIT;
	GrpcMethod method =
		begin_request(client, SERVICE_PATH "ExecuteStreamingSql", statement, &request);

	options.priority = client->options.priority;
	options.request_tag = "rivet";
	request.request_options = &options;
	request.transaction = select_transaction(client, statement);
	request.query_mode = statement->plan_only ? QUERY_MODE_PLAN : 0;
	request.resume_token.data = (uint8 *) unconstify(char *, resume_token.at);
	request.resume_token.len = wire_size(resume_token);
	request.partition_token = statement->partition;
	request.data_boost_enabled = client->options.data_boost && statement->partition.len > 0;
	return grpc_start_with(client->channel, &method, &request.base);
}

Spanner__PartitionResponse *
spanner_client_partition(SpannerClient *client, const SpannerStatement *statement,
						 GrpcStatus *status)
{
	Spanner__PartitionResponse *reply;
	Retry retry = {0};

	do
	{
		Spanner__ExecuteSqlRequest request;
		GrpcMethod method =
			begin_request(client, SERVICE_PATH "PartitionQuery", statement, &request);

		request.transaction = select_transaction(client, statement);
		reply = grpc_unary(client->channel, &method, &request.base,
						   &spanner__partition_response__descriptor, status);
	} while (reply == NULL && spanner_client_drop_lost_session(client, status) &&
			 retry_sleep(&retry, 0));
	if (reply == NULL)
		return NULL;

	spanner_client_note_transaction(
		client, wire_of((const char *) reply->transaction.data, reply->transaction.len));
	for (size_t i = 0; i < reply->n_partitions; i++)
	{
		if (reply->partitions[i]->partition_token.len == 0)
			wire_malformed("A partition of the query has no token.");
	}
	return reply;
}

void
spanner_client_note_transaction(SpannerClient *client, Wire message)
{
	MemoryContext caller;
	Spanner__Transaction *transaction;
	Spanner__Time *time;

	if (client->transaction_id.len > 0)
		return;
	caller = MemoryContextSwitchTo(client->snapshot_context);
	transaction =
		proto_unpack("Spanner", &spanner__transaction__descriptor, message.at, wire_size(message));
	MemoryContextSwitchTo(caller);

	time = transaction->read_timestamp;
	if (transaction->id.len == 0 || time == NULL || time->seconds < 0 ||
		time->seconds >= YEAR_10000_UNIX_SECS || time->nanos < 0 || time->nanos >= 1000000000)
		wire_malformed("The result does not say which snapshot it reads.");
	client->transaction_id = transaction->id;
	if (client->read_time == NULL)
	{
		client->read_time = time;
		client->old_at = loop_now() + OLD_SNAPSHOT_MS;
	}
	if (client->shared_time != NULL)
		*client->shared_time = *client->read_time;
}

static bool
says_session_is_lost(const GrpcStatus *status)
{
	return status->code == GRPC_NOT_FOUND &&
		   (status->resource_type != NULL ? strcmp(status->resource_type, SESSION_RESOURCE) == 0
										  : strstr(status->message, "Session not found") != NULL);
}

static void
drop_session(SpannerClient *client)
{
	client->session = NULL;
	client->transaction_id = (ProtobufCBinaryData){0};
}

bool
spanner_client_drop_lost_session(SpannerClient *client, const GrpcStatus *status)
{
	if (client->is_pinned || !says_session_is_lost(status))
		return false;
	drop_session(client);
	return true;
}

void
spanner_client_pin_session(SpannerClient *client, bool is_pinned)
{
	client->is_pinned = is_pinned;
}

SpannerLoss
spanner_client_take_loss(SpannerClient *client)
{
	SpannerLoss loss = client->loss;

	if (loss == LOST_SESSION)
		drop_session(client);
	if (loss == LOST_SNAPSHOT)
		client->old_at = 0;
	client->loss = LOST_NOTHING;
	client->is_pinned = false;
	return loss;
}

static const char *
hint_for(const GrpcStatus *status, const SpannerReadOptions *options)
{
	bool for_foreign_table = options->for_foreign_table;

	if (says_session_is_lost(status))
		return "Try again.";
	switch (status->code)
	{
		case GRPC_INVALID_ARGUMENT:
			if (for_foreign_table)
				return "If the table has just been altered in Spanner, run the statement again.";
			return "Check the job's \"query\", \"where\" and \"params\", which must be in the "
				   "database's own dialect.";
		case GRPC_NOT_FOUND:
			if (for_foreign_table)
				return "Check the server's options \"project_id\", \"instance\" and \"database\".";
			return "Check the server's options \"project_id\", \"instance\" and \"database\", and "
				   "the names in the job's \"query\" or \"where\".";
		case GRPC_RESOURCE_EXHAUSTED:
			return options->data_boost
					   ? "Lower the job's \"parallel\", or raise the project's Data Boost quota."
					   : NULL;
		case GRPC_PERMISSION_DENIED:
			if (options->data_boost)
				return "Grant roles/spanner.databaseReaderWithDataBoost on the database to the "
					   "account in the user mapping, or leave out \"data_boost\".";
			return "Grant roles/spanner.databaseReader on the database to the account in the user "
				   "mapping.";
		case GRPC_UNAUTHENTICATED:
			return "Check the credentials in the user mapping.";
		case GRPC_FAILED_PRECONDITION:
			if (for_foreign_table)
				return "A statement or cursor must end within the database's "
					   "version_retention_period (1 hour by default).";
			return "If the snapshot has become too old, raise the database's "
				   "version_retention_period (1 hour by default) above the run's duration plus "
				   "\"exact_staleness_secs\", or give a query a \"key\" and no LIMIT.";
		default:
			return NULL;
	}
}

void
spanner_client_raise(SpannerClient *client, const GrpcStatus *status)
{
	if (strstr(status->message, "start_timestamp is too far in the past") != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the change stream no longer has the changes since the job's bookmark"),
				errdetail("They are older than its retention_period, or it has been created anew."),
				errhint("Use rivet_reset() to copy the tables again, and then run the job more "
						"often or raise the retention_period."));
	if (status->code == GRPC_FAILED_PRECONDITION)
		client->loss = LOST_SNAPSHOT;
	else if (client->is_pinned && says_session_is_lost(status))
		client->loss = LOST_SESSION;
	grpc_raise(client->channel, status,
			   psprintf("could not read from Spanner server \"%s\"", client->server->name),
			   hint_for(status, &client->options));
}
