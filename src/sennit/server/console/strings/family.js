// The texts of a run's children, events and plan, as [English, Chinese].

export default {};
