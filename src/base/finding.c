/*
 * finding.c
 *		What rivet_check() has found, as sources and sinks report it.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"
#include "nodes/value.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/attempt.h"
#include "base/finding.h"

static void (*receiver)(const Finding *finding);
static emit_log_hook_type next_log_hook;

/* The innermost finding_try(), which a notice belongs to. */
static const char *current_check = "job";

/* Of String, in TopMemoryContext: what finding_try_once() has tried. */
static List *passes;
static List *failures;

static const char *
check_for(int sqlstate, const char *otherwise)
{
	if (ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_CONNECTION_EXCEPTION)
		return "reachability";
	if (ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION)
		return "credentials";
	return sqlstate == ERRCODE_INSUFFICIENT_PRIVILEGE ? "rights" : otherwise;
}

Finding
finding_of_error(const char *check, const ErrorData *error)
{
	char *detail = psprintf("%s.%s%s", error->message, error->detail != NULL ? "  " : "",
							error->detail != NULL ? error->detail : "");

	detail[0] = (char) pg_ascii_toupper(detail[0]);

	/* A run would wait for the lock. */
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		return (Finding){check, "warning", "Not checked, since another session has locked a table.",
						 "Check again when that session's transaction has ended."};
	return (Finding){check_for(error->sqlerrcode, check),
					 error->elevel >= ERROR ? "error" : "warning", detail, error->hint};
}

void
finding_fail(const char *check, const ErrorData *error)
{
	Finding finding = finding_of_error(check, error);

	receiver(&finding);
}

static void
take_notice(ErrorData *notice)
{
	if (notice->elevel == NOTICE || notice->elevel == WARNING)
	{
		notice->output_to_server = false;
		finding_fail(current_check, notice);
	}
	else if (next_log_hook != NULL)
		next_log_hook(notice);
}

/* The hook sees only what is bound for the server's log. */
void
finding_listen(void (*receive)(const Finding *finding))
{
	receiver = receive;
	next_log_hook = emit_log_hook;
	emit_log_hook = take_notice;
	SetConfigOption("log_min_messages", "notice", PGC_SUSET, PGC_S_SESSION);
	SetConfigOption("client_min_messages", "error", PGC_USERSET, PGC_S_SESSION);
}

void
finding_ok(const char *check, const char *format, ...)
{
	StringInfo detail = makeStringInfo();
	int needed = 0;

	do
	{
		va_list arguments;

		enlargeStringInfo(detail, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(detail, format, arguments);
		va_end(arguments);
	} while (needed > 0);
	receiver(&(Finding){check, "ok", detail->data});
}

void
finding_warn(const char *check, const char *detail, const char *remedy)
{
	receiver(&(Finding){check, "warning", detail, remedy});
}

static bool
try_call(const char *server, const char *check, void (*call)(void *), void *argument,
		 const char *passed)
{
	const char *outer_check = current_check;
	ErrorData *error;
	Finding finding;

	current_check = check;
	error = attempt_call(call, argument);
	current_check = outer_check;

	finding = error != NULL ? finding_of_error(check, error) : (Finding){check, "ok", passed};
	finding.server = server;
	if (finding.detail != NULL)
		receiver(&finding);
	return error == NULL;
}

bool
finding_try(const char *check, void (*call)(void *), void *argument, const char *passed)
{
	return try_call(NULL, check, call, argument, passed);
}

bool
finding_try_once(const char *server, const char *check, void (*call)(void *), void *argument,
				 const char *passed)
{
	String *key = makeString(psprintf("%s\n%s", server, passed));
	MemoryContext caller;
	List **outcomes;

	if (!list_member(passes, key) && !list_member(failures, key))
	{
		outcomes = try_call(server, check, call, argument, passed) ? &passes : &failures;
		caller = MemoryContextSwitchTo(TopMemoryContext);
		*outcomes = lappend(*outcomes, makeString(pstrdup(strVal(key))));
		MemoryContextSwitchTo(caller);
	}
	return list_member(passes, key);
}
