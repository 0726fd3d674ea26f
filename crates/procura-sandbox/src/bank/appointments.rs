use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::idempotency::{IdempotentWrite, WriteReply};
use super::resource::{WriteContext, resource};
use super::state::ensure_room;
use super::{Bank, BankError, BankState, ByCustomer, list, passes};

const MEETING: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Appointment {
    id: String,
    customer_id: String,
    starts_at: Timestamp,
    topic: String,
    status: AppointmentStatus,
    /// This and the key are there only for a meeting with a loan officer.
    #[serde(skip_serializing_if = "Option::is_none")]
    officer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AppointmentStatus {
    Booked,
    Cancelled,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Booking {
    customer_id: String,
    starts_at: Timestamp,
    topic: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Meeting {
    loan_id: String,
    starts_at: Timestamp,
}

pub(super) fn seed(now: Timestamp) -> Vec<Appointment> {
    let mut rows = Vec::new();
    for (customer, days_ahead, topic) in
        [("cust-1001", 7, "Mortgage review"), ("cust-1002", 9, "Savings advice")]
    {
        let starts_at = now
            .round(jiff::Unit::Hour)
            .and_then(|hour| hour.checked_add(SignedDuration::from_hours(24 * days_ahead)))
            .unwrap_or(now);
        append(&mut rows, Booking { customer_id: customer.into(), starts_at, topic: topic.into() });
    }
    rows
}

fn append(rows: &mut Vec<Appointment>, booking: Booking) -> &mut Appointment {
    let Booking { customer_id, starts_at, topic } = booking;
    let id = format!("appt-{}", rows.len() + 1001);
    rows.push_mut(Appointment {
        id,
        customer_id,
        starts_at,
        topic,
        status: AppointmentStatus::Booked,
        officer: None,
        idempotency_key: None,
    })
}

impl BankState {
    fn meet_officer(&mut self, meeting: Meeting, context: WriteContext) -> Result<Appointment, BankError> {
        let Meeting { loan_id, starts_at } = meeting;
        let loan = self.loan(&loan_id)?;
        let customer_id = loan.customer_id.clone();
        let officer = Some(loan.officer.clone());
        if starts_at <= context.now {
            return Err(BankError::unprocessable("time_passed", "That time has passed."));
        }
        let overlaps = |row: &Appointment| row.starts_at.duration_since(starts_at).abs() < MEETING;
        if self
            .appointments
            .iter()
            .any(|row| row.officer == officer && row.status == AppointmentStatus::Booked && overlaps(row))
        {
            return Err(BankError::unprocessable("time_taken", "The officer has another meeting then."));
        }
        let booking = Booking { customer_id, starts_at, topic: format!("Mortgage {loan_id}") };
        let appointment = append(&mut self.appointments, booking);
        (appointment.officer, appointment.idempotency_key) = (officer, context.key);
        Ok(appointment.clone())
    }

    fn appointment(&mut self, id: &str) -> Result<&mut Appointment, BankError> {
        self.appointments
            .iter_mut()
            .find(|row| row.id == id)
            .ok_or_else(|| BankError::not_found("appointment"))
    }
}

pub(super) fn routes() -> Router<Bank> {
    Router::new()
        .route("/v1/appointments", get(many).post(book))
        .route("/v1/appointments/{id}", get(one))
        .route("/v1/appointments/{id}/cancel", post(cancel))
        .route("/v1/officer-meetings", resource(|state| &state.appointments, BankState::meet_officer))
}

async fn many(State(bank): State<Bank>, Query(filter): Query<ByCustomer>) -> Json<Value> {
    list(bank.state().appointments.iter().filter(|row| passes(&filter.customer_id, &row.customer_id)))
}

async fn one(State(bank): State<Bank>, Path(id): Path<String>) -> Result<Json<Appointment>, BankError> {
    Ok(Json(bank.state().appointment(&id)?.clone()))
}

async fn book(State(bank): State<Bank>, write: IdempotentWrite) -> Result<WriteReply, BankError> {
    bank.once(&write, |state| {
        let booking: Booking = write.json()?;
        state.customer(&booking.customer_id)?;
        ensure_room(state.appointments.len())?;
        Ok(WriteReply::new(StatusCode::CREATED, json!(append(&mut state.appointments, booking))))
    })
}

async fn cancel(
    State(bank): State<Bank>,
    Path(id): Path<String>,
    write: IdempotentWrite,
) -> Result<WriteReply, BankError> {
    bank.once(&write, |state| {
        let appointment = state.appointment(&id)?;
        if appointment.status == AppointmentStatus::Cancelled {
            let message = "The appointment was cancelled before.";
            return Err(BankError::new(StatusCode::CONFLICT, "already_cancelled", message));
        }
        appointment.status = AppointmentStatus::Cancelled;
        Ok(WriteReply::new(StatusCode::OK, json!(appointment)))
    })
}
