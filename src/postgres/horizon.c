/*
 * horizon.c
 *		The cursor value that no transaction still to commit can undercut.
 */
#include "postgres.h"

#include "postgres/horizon.h"
#include "row/state.h"

Horizon
horizon_load(const CursorType *type, const char *state)
{
	return (Horizon){
		.type = type,
		.value = cursor_value_parse(type, state_get(state, "horizon"), "the bookmark"),
		.candidate = cursor_value_parse(type, state_get(state, "candidate"), "the bookmark"),
		.writers = state_get(state, "writers"),
	};
}

char *
horizon_save(const Horizon *horizon, const char *state)
{
	state = state_put(state, "horizon", cursor_value_format(horizon->type, &horizon->value));
	state = state_put(state, "candidate", cursor_value_format(horizon->type, &horizon->candidate));
	return state_put(state, "writers", horizon->candidate.isnull ? NULL : horizon->writers);
}

static void
promote(Horizon *horizon, CursorValue value)
{
	if (cursor_value_exceeds(horizon->type, &value, &horizon->value))
		horizon->value = value;
	horizon->candidate.isnull = true;
}

void
horizon_advance(Horizon *horizon, const Moment *moment)
{
	if (!horizon->candidate.isnull && moment_is_past(moment, horizon->writers))
		promote(horizon, horizon->candidate);
}

void
horizon_propose(Horizon *horizon, const Moment *moment, CursorValue greatest)
{
	if (greatest.isnull)
		return;

	/* A row dated in the future says nothing about the rows to come. */
	if (cursor_type_has_clock(horizon->type))
	{
		CursorValue clock = cursor_value_at(horizon->type, moment->oldest_start);

		if (cursor_value_exceeds(horizon->type, &greatest, &clock))
			greatest = clock;
	}

	if (moment->quiet)
		promote(horizon, greatest);
	else if (horizon->candidate.isnull)
	{
		horizon->candidate = greatest;
		horizon->writers = moment->writers_after;
	}
}
